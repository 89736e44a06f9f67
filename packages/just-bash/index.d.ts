import type { Bash, BashExecResult, ExecOptions } from "just-bash";

export interface RecordOptions {
  /** The record's name begins with this. Default: `just-bash`. */
  name?: string;
  labels?: Record<string, string>;
  /** Default: `SANDTRAIL_URL`, or else the socket of this machine's daemon. */
  url?: string;
  /** With the role `ingest` or `operator`. Default: `SANDTRAIL_TOKEN`. */
  token?: string;
  /** The local daemon's home. Default: `SANDTRAIL_HOME`, or else the usual one. */
  home?: string;
}

export interface RecordedBash extends Bash {
  /** Rejects, and runs nothing, if the script cannot be put on record first. */
  exec(script: string, options?: ExecOptions & { traceparent?: string }): Promise<BashExecResult>;
  readonly record: {
    /** For `sandtrail show`. If the record ends by itself, the next `exec` begins another. */
    readonly name: string;
    /** Waits for running scripts, and seals the record. A program that ends in order need not. */
    close(): Promise<void>;
  };
}

/** From now on, reports this shell's scripts, commands, files and requests. */
export function record(bash: Bash, options?: RecordOptions): Promise<RecordedBash>;

export class SandtrailError extends Error {
  /** The daemon's HTTP status, if it answered. */
  readonly status?: number;
}
