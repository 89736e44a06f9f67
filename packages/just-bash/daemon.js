// Requests to Sandtrail's daemon, by its URL or on the socket in its home.

import { execFile } from "node:child_process";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import os from "node:os";
import path from "node:path";
import { promisify } from "node:util";

const TIMEOUT_MS = 30_000;
const MAX_SOCKET_BYTES = 100;

export class SandtrailError extends Error {
  name = "SandtrailError";

  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export class Daemon {
  #url;
  #token;
  #home;

  constructor({ url, token, home }) {
    const { env } = process;
    const state = path.isAbsolute(env.XDG_STATE_HOME ?? "") ? env.XDG_STATE_HOME : null;
    const usual = path.join(state ?? path.join(os.homedir(), ".local/state"), "sandtrail");
    this.#url = (url ?? (home ? "" : (env.SANDTRAIL_URL ?? ""))).replace(/\/+$/, "");
    this.#token = token ?? env.SANDTRAIL_TOKEN;
    this.#home = path.resolve(home || env.SANDTRAIL_HOME || usual);
    if (this.#url && !/^https?:\/\//.test(this.#url)) {
      throw new SandtrailError("the daemon's URL begins with http:// or https://");
    }
  }

  async post(route, body) {
    try {
      return await this.#request(route, body).catch(async (error) => {
        if (this.#url || !["ENOENT", "ECONNREFUSED"].includes(error.code)) throw error;
        // Any reading command starts the daemon.
        const env = { ...process.env, SANDTRAIL_HOME: this.#home, SANDTRAIL_URL: undefined };
        await promisify(execFile)("sandtrail", ["ls"], { env });
        return this.#request(route, body);
      });
    } catch (error) {
      if (error instanceof SandtrailError) throw error;
      const where = this.#url ? new URL(this.#url).origin : this.#home;
      const cure = "run `sandtrail serve`, or set SANDTRAIL_URL and SANDTRAIL_TOKEN";
      throw new SandtrailError(`no daemon answers at ${where} (${error.message.trim()}); ${cure}`);
    }
  }

  async #request(route, body) {
    const options = { method: "POST", agent: false, signal: AbortSignal.timeout(TIMEOUT_MS) };
    options.headers = { "Content-Type": "application/json" };
    let folder;
    if (this.#url) {
      if (this.#token) options.headers.Authorization = `Bearer ${this.#token}`;
    } else if (
      Buffer.byteLength((options.socketPath = `${this.#home}/daemon.sock`)) > MAX_SOCKET_BYTES
    ) {
      folder = fs.openSync(this.#home);
      options.socketPath = `/proc/self/fd/${folder}/daemon.sock`;
    }
    try {
      const url = `${this.#url || "http://localhost"}/api/v1/${route}`;
      const response = await new Promise((resolve, reject) => {
        const client = url.startsWith("https:") ? https : http;
        client.request(url, options, resolve).on("error", reject).end(body);
      });
      const text = `${Buffer.concat(await response.toArray())}`;
      if (response.statusCode === 200) return JSON.parse(text);
      const isJson = response.headers["content-type"] === "application/json";
      const detail = isJson
        ? JSON.parse(text).detail
        : `the daemon answered ${response.statusCode}`;
      throw new SandtrailError(detail, response.statusCode);
    } finally {
      if (folder !== undefined) fs.closeSync(folder);
    }
  }
}
