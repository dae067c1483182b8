"""Text in and text out for an export: tables made from the Python tokenizer and template, and kernels that read them.

`build.build_tables` makes the tables, and `kernels` says how a runtime holds a chat with them.
"""
