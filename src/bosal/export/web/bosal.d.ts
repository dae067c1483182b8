/** A URL, bytes, a Blob or File, or in Node a path. */
export type Source = string | URL | Uint8Array | ArrayBuffer | Blob;

export interface LoadOptions {
  /** By default, the bosal.wasm beside bosal.js. */
  module?: Source;
  /** By default, the weights.bin beside bosal.js. */
  weights?: Source;
  /** Called as the weights arrive, with counts of bytes. If it throws, loading stops. */
  progress?: (loaded: number, total: number) => void;
}

/** Each is 0 by default. */
export interface ChatOptions {
  /** The same seed gives the same replies. */
  seed?: number | bigint;
  /** 0 is greedy. */
  temperature?: number;
  /** Keeps the k likeliest tokens; 0 is off. */
  top_k?: number;
  /** Keeps the fewest tokens that hold this probability; 0 is off. */
  top_p?: number;
  /** Keeps tokens at least this likely, relative to the best; 0 is off. */
  min_p?: number;
  /** Divides the logits of recent tokens; 0 is off. */
  repeat_penalty?: number;
  /** How many tokens count as recent; 0 is 64. */
  repeat_window?: number;
  /** Subtracted from a token's logit for each use in the reply. */
  frequency_penalty?: number;
  /** Subtracted from the logit of a token that is in the reply. */
  presence_penalty?: number;
  /** In a reply; 0 is as many as fit. */
  max_tokens?: number;
  /** Most tokens in the chat; 0 is the export's limit. Memory is taken as it fills. */
  context?: number;
  /** The module runs on the thread that calls it. */
  threads?: 0 | 1;
}

export interface Reply {
  text: string;
  tokens: number[];
  /** Earlier turns included. */
  prompt_tokens: number;
  finish_reason: "stop" | "max_tokens" | "context" | "cancelled" | "error";
}

/** A conversation. It gives one reply at a time, and a turn that fails leaves it as it was. */
export interface Chat {
  /** The last reply that has ended. */
  readonly reply: Reply | undefined;
  ask(text: string): Promise<Reply>;
  /** The reply in pieces of whole characters. Leaving the loop stops it. */
  stream(text: string): AsyncGenerator<string, Reply>;
  /** Ends the reply that is under way, if any. The conversation keeps it as far as it got. */
  stop(): void;
  /** The conversation and its cache, without the options. Only the same export can restore it. */
  save(): Uint8Array;
  restore(saved: Uint8Array | ArrayBuffer): void;
  /** Frees its memory for other chats. */
  close(): void;
}

export interface Model {
  readonly name: string;
  chat(options?: ChatOptions): Chat;
  /** Closes its chats too. */
  close(): void;
}

export class BosalError extends Error {
  readonly code: "invalid_argument" | "context_full" | "invalid_weights" | "invalid_context" | "system_error" | "busy";
}

export function load(options?: LoadOptions): Promise<Model>;
