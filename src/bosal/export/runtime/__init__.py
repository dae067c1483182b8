"""The functions of bosal.h, in the kernel language. They come in two forms, which differ only in their `System`.

`Posix` exports all of bosal.h, and imports the C library.

`Bare` is for wasm32: one thread and no files. Pointers, `size_t` and enumerations are 32 bits. It exports

    bosal_error, bosal_error_status, bosal_load_memory, bosal_free, bosal_chat_new, bosal_chat_free,
    bosal_begin, bosal_next, bosal_cancel, bosal_finish_reason, bosal_prompt_tokens, bosal_reply_tokens,
    bosal_save_memory, bosal_restore_memory

and imports only

    void *allocate(size_t size)                 zeroed and best aligned to 64 bytes, or NULL
    void release(void *memory, size_t size)     never given NULL

Any call that takes a chat may allocate, since the cache grows as it fills. Its `threads` option is 0 or 1.

`bosal.export.build.build(model, options, target, system, weights_path)` writes the weights and gives the object code.
"""
