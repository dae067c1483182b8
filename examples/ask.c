/* Asks each argument in turn, in one conversation.
 *
 *   bosal export smollm2 --target c --out model
 *   cc ask.c model/bosal.o -Imodel -lpthread -o ask
 *   ./ask model/weights.bin "What is the capital of France?" "And of Peru?"
 */
#include <stdio.h>

#include "bosal.h"

static int print(const char *piece, size_t size, void *stream) {
    fwrite(piece, 1, size, (FILE *)stream);
    return fflush((FILE *)stream);
}

int main(int argc, char **argv) {
    bosal_options options = {.max_tokens = 200};
    bosal_model *model = bosal_load(argc > 1 ? argv[1] : "weights.bin");
    bosal_chat *chat = model ? bosal_chat_new(model, &options) : NULL;
    int failed = !chat;
    for (int i = 2; i < argc && !failed; i++) {
        failed = bosal_stream(chat, argv[i], print, stdout) != BOSAL_OK;
        putchar('\n');
    }
    if (failed) fprintf(stderr, "%s\n", bosal_error());
    bosal_chat_free(chat);
    bosal_free(model);
    return failed;
}
