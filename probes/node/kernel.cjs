// Runs JavaScript or TypeScript cells inside a sandbox, on its own Node 18 or later, behind relay.c.
// V8's console mode gives variables that last and may be declared again, and top-level await.
// Usage: node --no-force-async-hooks-checks kernel.cjs javascript|typescript
"use strict";

const fs = require("node:fs");
const inspector = require("node:inspector");
const Module = require("node:module");
const net = require("node:net");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const util = require("node:util");
const v8 = require("node:v8");
const threads = require("node:worker_threads");
const { asScript, typeStripper } = require("./cell_source.cjs");

const [RESULTS, CELLS, INTERRUPTS] = [3, 4, 5];
// What the two threads share: the cell's number, and where it stands.
const [NUMBER, STATE] = [0, 1];
const [IDLE, RUNNING, ASKED_TO_STOP, TERMINATING] = [0, 1, 2, 3];
const SIGNATURES = { "image/png": "89504e470d0a1a0a", "image/jpeg": "ffd8ff" };
// A cell may declare any global name, and so hide it from this file too.
const { Atomics, Buffer, Error, JSON, Object, Promise, Proxy, Symbol, console, process } =
  globalThis;
const { setImmediate, setTimeout } = globalThis;

class Kernel {
  #shared = new Int32Array(new SharedArrayBuffer(8));
  #session = new inspector.Session();
  #count = 0;
  #finish = null; // ends the cell that runs
  #stripTypes;
  #unsettled = new Map();
  #isAsking = false;

  constructor(language) {
    this.#stripTypes = language === "typescript" ? typeStripper() : null;
    this.#session.connect();
  }

  serve() {
    for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true);
    process.on("uncaughtException", (error) => console.error("Uncaught", error));
    process.removeAllListeners("warning"); // of experimental features, such as stripping types
    process.on("warning", (w) => w.name === "ExperimentalWarning" || console.error(`${w}`));
    globalThis.display = (value, { raw = false } = {}) => {
      if (this.#finish) send("display_data", { data: raw ? encoded(value) : formsOf(value) });
    };
    const watcher = new threads.Worker(__filename, { workerData: this.#shared });
    watcher.on("message", (state) => this.#onInterrupt(state));
    watcher.once("online", () => fs.writeSync(CELLS, "!"));
    readCells((traceparent, text) => this.#run(traceparent, text));
  }

  #run(traceparent, text) {
    const { env, cwd, source } = splitSettings(text);
    const undo = [];
    const finish = (report) => {
      if (this.#finish !== finish) return; // it was interrupted, and has ended after all
      this.#finish = null;
      Atomics.store(this.#shared, STATE, IDLE);
      if (report.kind) send(report.kind, report);
      for (const step of undo) attempt(step);
      send("end", {});
      fs.writeSync(CELLS, Buffer.of(report.kind === "error" ? 1 : 0));
    };
    this.#finish = finish;
    Atomics.store(this.#shared, NUMBER, ++this.#count % 256);
    Atomics.store(this.#shared, STATE, RUNNING);
    process.env.TRACEPARENT = traceparent;
    const evaluate = async () => {
      applySettings(env, cwd, undo);
      const value = await this.#evaluate(source);
      return value === undefined ? {} : { kind: "execute_result", data: formsOf(value) };
    };
    // The pause lets out what the cell's last callbacks print.
    const end = (report) => setImmediate(() => this.#isTerminating() || finish(report));
    evaluate().catch(reportOf).then(end);
  }

  async #evaluate(source) {
    lendLoaders(Boolean(this.#stripTypes));
    const script = asScript(this.#stripTypes ? this.#stripTypes(source) : source);
    // Node 26 aborts if the promise of an evaluation is collected, as one that never settles is.
    const count = this.#count;
    this.#isAsking = false; // a terminated cell leaves it set
    const stopLooking = v8.promiseHooks.onInit((promise) => {
      if (!this.#isAsking) return;
      stopLooking();
      this.#unsettled.set(count, promise);
    });
    const { result, exceptionDetails } = await this.#ask("Runtime.evaluate", {
      expression: `${script}\n//# sourceURL=cell-${this.#count}`,
      replMode: true,
      awaitPromise: true,
      objectGroup: "cell",
    });
    stopLooking();
    this.#unsettled.delete(count);
    const { objectId, value, unserializableValue } = exceptionDetails?.exception ?? result;
    const holder = await this.#ask("Runtime.evaluate", {
      expression: "$cell",
      objectGroup: "cell",
    });
    await this.#ask("Runtime.callFunctionOn", {
      objectId: holder.result.objectId,
      functionDeclaration: "function (value) { this.value = value; }",
      arguments: [{ objectId, value, unserializableValue }],
    });
    await this.#ask("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    const outcome = globalThis.$cell.value;
    if (exceptionDetails) throw outcome;
    return outcome;
  }

  #ask(method, parameters) {
    return new Promise((resolve, reject) => {
      this.#isAsking = true;
      this.#session.post(method, parameters, (e, answer) => (e ? reject(e) : resolve(answer)));
      this.#isAsking = false;
    });
  }

  // Once a termination is on its way the cell must wait for it, or it would hit the next one.
  #isTerminating() {
    Atomics.compareExchange(this.#shared, STATE, ASKED_TO_STOP, IDLE);
    return Atomics.load(this.#shared, STATE) === TERMINATING;
  }

  #onInterrupt(state) {
    if (Atomics.compareExchange(this.#shared, STATE, state, IDLE) !== state) return;
    const traceback = ["Interrupted"];
    this.#finish?.({ kind: "error", ename: "Interrupted", evalue: "", traceback });
  }
}

// In a thread of its own. A cell that waits is left; one that keeps the main thread is terminated.
function watchForInterrupts(shared) {
  const session = new inspector.Session();
  const moves = (from, to) => Atomics.compareExchange(shared, STATE, from, to) === from;
  new net.Socket({ fd: INTERRUPTS }).on("data", (numbers) => {
    if (numbers.at(-1) !== Atomics.load(shared, NUMBER)) return;
    if (moves(RUNNING, ASKED_TO_STOP)) {
      threads.parentPort.postMessage(ASKED_TO_STOP);
    } else if (moves(ASKED_TO_STOP, TERMINATING)) {
      session.connectToMainThread();
      session.post("Runtime.terminateExecution", () => {
        session.disconnect();
        threads.parentPort.postMessage(TERMINATING);
      });
    }
  });
}

function readCells(onCell) {
  let [pending, chunks] = [Buffer.alloc(0), []];
  const socket = new net.Socket({ fd: CELLS });
  socket.on("close", () => process.kill(process.pid, "SIGKILL")); // no cell can reach it now
  socket.on("data", (data) => {
    pending = Buffer.concat([pending, data]);
    while (pending.length >= 4 && pending.length >= 4 + pending.readUInt32LE()) {
      const end = 4 + pending.readUInt32LE();
      chunks.push(pending.subarray(4, end));
      pending = pending.subarray(end);
      if (end > 4) continue;
      const [traceparent, ...code] = chunks.splice(0);
      // Not from here: terminating a cell would leave this stream half way through a read.
      setTimeout(onCell, 0, `${traceparent}`, `${Buffer.concat(code)}`);
    }
  });
}

// As in sandtrail_probes/kernel.py.
function splitSettings(text) {
  const end = text.startsWith("\0") ? text.indexOf("\n") : -1;
  return { env: {}, ...(end > 0 && JSON.parse(text.slice(1, end))), source: text.slice(end + 1) };
}

function applySettings(env, cwd, undo) {
  for (const [name, value] of Object.entries(env)) {
    const before = process.env[name];
    undo.push(() =>
      before === undefined ? delete process.env[name] : (process.env[name] = before),
    );
    process.env[name] = value;
  }
  if (cwd) {
    const before = process.cwd();
    undo.push(() => process.chdir(before));
    process.chdir(cwd);
  }
}

// Names resolve as they would for a file in the working directory.
function lendLoaders(mayImportTypes) {
  const file = path.join(attempt(process.cwd) ?? "/", "[cell]");
  const module = new Module(file);
  module._compile("exports.load = (name, how) => (how ? import(name, how) : import(name))", file);
  const exportsOf = (namespace, from) => ({
    get(_, name) {
      if (name in namespace) return namespace[name];
      if (mayImportTypes || name in Object(namespace.default)) return namespace.default?.[name];
      throw new SyntaxError(`the module ${from} has no export named ${name}`);
    },
  });
  globalThis.require = Module.createRequire(file);
  globalThis.$cell = {
    load: module.exports.load,
    meta: { url: pathToFileURL(file).href, filename: file, dirname: path.dirname(file) },
    names: (namespace, from) => new Proxy({}, exportsOf(namespace, from)),
  };
}

// By media type, as Jupyter's display protocol has them.
function formsOf(value) {
  const forms = { "text/plain": util.inspect(value, { depth: 4 }) };
  if (util.types.isUint8Array(value)) {
    const start = Buffer.from(value.subarray(0, 8)).toString("hex");
    const kind = Object.keys(SIGNATURES).find((each) => start.startsWith(SIGNATURES[each]));
    if (kind) forms[kind] = value;
  }
  return encoded({ ...forms, ...value?.[Symbol.for("Jupyter.display")]?.() });
}

function encoded(forms) {
  const text = (form) =>
    util.types.isUint8Array(form) ? Buffer.from(form).toString("base64") : form;
  const data = Object.fromEntries(Object.entries(forms).map(([kind, form]) => [kind, text(form)]));
  return JSON.parse(JSON.stringify(data)); // what JSON cannot hold is the cell's error
}

function reportOf(thrown) {
  const isError = util.types.isNativeError(thrown) || thrown instanceof Error;
  const text = attempt(() => util.inspect(thrown)) ?? "";
  const isOurs = (line) =>
    /^\s+at /.test(line) && (line.includes(__dirname) || /node:in/.test(line));
  const lines = text.split("\n").map((line) => (isOurs(line) ? line.endsWith(" {") && "{" : line));
  return {
    kind: "error",
    ename: (isError && attempt(() => `${thrown.name}`)) || "Error",
    evalue: attempt(() => `${isError ? thrown.message : thrown}`) ?? text,
    traceback: [
      `${isError ? "" : "Uncaught "}${lines.filter((line) => line !== false).join("\n")}`,
    ],
  };
}

function send(kind, content) {
  const wellFormed = (_, part) => (typeof part === "string" ? `${Buffer.from(part)}` : part);
  const line = Buffer.from(`${JSON.stringify({ kind, ...content }, wellFormed)}\n`);
  for (let done = 0; done < line.length;) done += fs.writeSync(RESULTS, line, done);
}

function attempt(step) {
  try {
    return step();
  } catch {
    return undefined;
  }
}

if (threads.isMainThread) {
  try {
    new Kernel(process.argv[2]).serve();
  } catch (error) {
    console.error(error.message);
    process.exit(1);
  }
} else {
  watchForInterrupts(threads.workerData);
}
