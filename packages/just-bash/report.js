// One record's acts, numbered and sent in batches. sandtrail/model/reports.py has their form.

import { AsyncResource } from "node:async_hooks";
import { setTimeout as sleep } from "node:timers/promises";

export const MAX_TEXT_CHARS = 140 * 1024;
const MAX_BATCH_ACTS = 2000;
const MAX_BATCH_BYTES = 2 ** 20;
const FLUSH_MS = 200;
const HEARTBEAT_MS = 10_000;
const RETRY_MS = [200, 1000];
// just-bash forbids these globals while a script runs.
const { performance, process, setInterval, clearInterval } = globalThis;
const stillOpen = new Set();

process.on("beforeExit", () => {
  for (const report of stillOpen) report.close().catch(warn);
});

export function warn(error) {
  process.emitWarning(`the record has a gap: ${error.message}`, "SandtrailWarning");
}

export class Report {
  #daemon;
  #queue = [];
  #first = 0; // the number of the queue's first act
  #sending = Promise.resolve();
  #isSending = false;
  #sentAt = performance.now();
  #timer;
  #failure = null; // why it can take no more

  static async begin(daemon, about) {
    const state = await daemon.post("reports", JSON.stringify({ version: 1, ...about }));
    return new Report(daemon, state);
  }

  constructor(daemon, { id, name }) {
    [this.#daemon, this.id, this.name] = [daemon, id, name];
    // Sending must not happen under the restrictions of the script that asks for it.
    this.flush = AsyncResource.bind(this.flush, "Report", this);
    this.#timer = setInterval(() => this.#tick(), FLUSH_MS).unref();
    stillOpen.add(this);
  }

  // Waits while a whole batch is unsent, so that a slow daemon slows the script.
  async add(act) {
    this.#queue.push({ act, at: performance.now() });
    if (this.#queue.length >= MAX_BATCH_ACTS) await this.flush().catch(warn);
  }

  // Rejects if one of the acts that are queued now is lost. Their numbers then tell the daemon.
  flush(isLast = false) {
    const sent = this.#sending.then(() => this.#sendAll(isLast));
    this.#sending = sent.catch(() => {});
    return sent;
  }

  // Resolves only if the daemon has the act.
  async confirm(act) {
    const entry = { act, at: performance.now() };
    this.#queue.push(entry);
    await this.flush().catch(() => {});
    if (entry.failure) throw entry.failure;
  }

  async close() {
    if (!this.#forget()) return;
    await this.flush(true);
  }

  #forget() {
    clearInterval(this.#timer);
    return stillOpen.delete(this);
  }

  #tick() {
    const isDue = this.#queue.length || performance.now() - this.#sentAt > HEARTBEAT_MS;
    if (isDue && !this.#isSending) this.flush().catch(warn);
  }

  async #sendAll(isLast) {
    let failure;
    this.#isSending = true;
    do {
      const [first, entries] = [this.#first, this.#takeBatch()];
      this.#first += entries.length;
      try {
        await this.#send(first, entries, isLast && !this.#queue.length);
      } catch (error) {
        for (const entry of entries) entry.failure = error;
        if (entries.length || isLast) failure = error;
      }
    } while (this.#queue.length);
    [this.#isSending, this.#sentAt] = [false, performance.now()];
    if (failure) throw failure;
  }

  #takeBatch() {
    let [count, bytes] = [0, 0];
    for (const entry of this.#queue.slice(0, MAX_BATCH_ACTS)) {
      bytes += Buffer.byteLength((entry.json ??= JSON.stringify(entry.act, bounded)));
      if (count && bytes > MAX_BATCH_BYTES) break;
      count++;
    }
    return this.#queue.splice(0, count);
  }

  async #send(first, entries, isLast) {
    for (const pause of [...RETRY_MS, null]) {
      if (this.#failure) throw this.#failure;
      const aged = ({ json, at }) =>
        `{"age_ms":${Math.round(performance.now() - at)},${json.slice(1)}`;
      const body = `{"first":${first},"is_last":${isLast},"acts":[${entries.map(aged)}]}`;
      try {
        return await this.#daemon.post(`reports/${this.id}`, body);
      } catch (error) {
        if (error.status === 404) {
          this.#failure = error;
          this.#forget();
        }
        if (pause === null || (error.status < 500 && error.status !== 429)) throw error;
        await sleep(pause);
      }
    }
  }
}

function bounded(_, value) {
  return typeof value === "string" ? value.slice(0, MAX_TEXT_CHARS).toWellFormed() : value;
}

// As many of the pairs as fit one text's room.
export function boundedMap(pairs) {
  let room = MAX_TEXT_CHARS;
  const fits = ([name, value]) =>
    name.length + value.length < room && (room -= name.length + value.length + 1) >= 0;
  return Object.fromEntries(
    [...pairs].map(([name, value]) => [name.toWellFormed(), `${value}`]).filter(fits),
  );
}
