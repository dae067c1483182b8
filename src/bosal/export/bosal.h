/* One language model, exported by Bosal. Build with: cc app.c bosal.o -lpthread
 *
 * Text is UTF-8. A call that fails returns NULL or a status other than BOSAL_OK, and bosal_error() says why.
 * Any number of threads may share a model. A chat serves one call at a time, from any thread.
 */
#ifndef BOSAL_H
#define BOSAL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bosal_model bosal_model;
typedef struct bosal_chat bosal_chat;

typedef enum bosal_status {
    BOSAL_OK = 0,
    BOSAL_INVALID_ARGUMENT = 1, /* NULL, an option out of range, or text that is not UTF-8 */
    BOSAL_CONTEXT_FULL = 2,
    BOSAL_INVALID_WEIGHTS = 3,  /* cut off, damaged, or from another export */
    BOSAL_INVALID_CONTEXT = 4,  /* the same, of a saved context */
    BOSAL_UNSUPPORTED_CPU = 5,
    BOSAL_SYSTEM_ERROR = 6,     /* a file, memory or a thread was refused */
    BOSAL_BUSY = 7              /* another call is using the chat */
} bosal_status;

typedef enum bosal_finish {
    BOSAL_FINISH_NONE = 0,       /* nothing has been asked, or the reply is under way */
    BOSAL_FINISH_STOP = 1,       /* the model ended its turn */
    BOSAL_FINISH_MAX_TOKENS = 2,
    BOSAL_FINISH_CONTEXT = 3,    /* the reply filled the context */
    BOSAL_FINISH_CANCELLED = 4,
    BOSAL_FINISH_ERROR = 5
} bosal_finish;

/* Every field's default is 0, so name only those that you need: bosal_options options = {.temperature = 0.7f}; */
typedef struct bosal_options {
    uint64_t seed;           /* the same seed gives the same replies */
    float temperature;       /* 0 is greedy */
    int32_t top_k;           /* keep the k likeliest tokens; 0 is off */
    float top_p;             /* keep the fewest tokens that hold this probability; 0 is off */
    float min_p;             /* keep tokens at least this likely, relative to the best; 0 is off */
    float repeat_penalty;    /* divides the logits of recent tokens; 0 is off */
    int32_t repeat_window;   /* how many tokens count as recent; 0 is 64 */
    float frequency_penalty; /* subtracted from a token's logit for each use in the reply */
    float presence_penalty;  /* subtracted from the logit of a token that is in the reply */
    int32_t max_tokens;      /* in a reply; 0 is as many as fit */
    int32_t context;         /* most tokens in the chat; 0 is the export's limit. Memory is taken as it fills */
    int32_t threads;         /* 0 is the physical cores that the process may use */
} bosal_options;

/* This thread's last failure. The message lasts until its next one. A call that is given the NULL of a failed
 * bosal_load or bosal_chat_new fails with that same cause, so it is enough to check the last of the three. */
const char *bosal_error(void);
bosal_status bosal_error_status(void);

/* Maps the weights.bin that was exported with this bosal.o. */
bosal_model *bosal_load(const char *path);
/* The same from the file's bytes, which must stay unchanged until the model and its chats are freed. */
bosal_model *bosal_load_memory(const void *weights, size_t size);
/* The model lasts until its chats are freed too. Both calls accept NULL. */
void bosal_free(bosal_model *model);
void bosal_chat_free(bosal_chat *chat);

/* A conversation. NULL gives the default options. */
bosal_chat *bosal_chat_new(bosal_model *model, const bosal_options *options);

/* Adds a turn, and returns the reply, which you free(). A turn that fails leaves the conversation as it was. */
char *bosal_ask(bosal_chat *chat, const char *text);

/* Gets each piece of a reply: whole characters, followed by a NUL. It returns 0 to go on, or else stops the reply.
 * It must not free the chat. */
typedef int (*bosal_callback)(const char *piece, size_t size, void *user);
bosal_status bosal_stream(bosal_chat *chat, const char *text, bosal_callback callback, void *user);

/* The same a step at a time. bosal_next reads up to 256 tokens of the prompt or generates one token, and returns a
 * piece, which may be empty and lasts until the next call. It returns NULL once the reply has ended or failed.
 * A cancelled reply is kept as far as it got; one cancelled before its first token leaves the conversation as it was.
 * Beginning a turn, saving and restoring each cancel a reply that is under way. `size` may be NULL. */
bosal_status bosal_begin(bosal_chat *chat, const char *text, size_t size);
const char *bosal_next(bosal_chat *chat, size_t *size);
bosal_status bosal_cancel(bosal_chat *chat);

/* Of the last turn: why its reply ended, the tokens in its prompt (earlier turns included), and the reply's tokens. */
bosal_finish bosal_finish_reason(const bosal_chat *chat);
int32_t bosal_prompt_tokens(const bosal_chat *chat);
const int32_t *bosal_reply_tokens(const bosal_chat *chat, size_t *count);

/* A saved context is the conversation and its cache, without the options. Only the same export can restore it.
 * Saving replaces the file atomically. A restore that fails leaves the chat as it was. */
bosal_status bosal_save(bosal_chat *chat, const char *path);
bosal_status bosal_restore(bosal_chat *chat, const char *path);
/* Returns the context's size, or 0 on failure. It writes the context only if `capacity` is at least that. */
size_t bosal_save_memory(bosal_chat *chat, void *buffer, size_t capacity);
bosal_status bosal_restore_memory(bosal_chat *chat, const void *saved, size_t size);

#ifdef __cplusplus
}
#endif

#endif
