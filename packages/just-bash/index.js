// Reports what a just-bash shell does to Sandtrail's daemon, as the program's own word.

import { AsyncLocalStorage } from "node:async_hooks";

import { Daemon, SandtrailError } from "./daemon.js";
import { reportingFetch } from "./fetching.js";
import { reportingFiles } from "./files.js";
import { MAX_TEXT_CHARS, Report, boundedMap, warn } from "./report.js";

export { SandtrailError };

const tracing = await import("@opentelemetry/api").catch(() => null);

export async function record(bash, options = {}) {
  // It has no public hook for commands, nor for the `fetch` that it makes from `network`.
  if (!(bash?.commands instanceof Map && bash.fs && "secureFetch" in bash)) {
    throw new SandtrailError("record() takes a Bash of just-bash 3, from 3.6 on");
  }
  if (bash.record) throw new SandtrailError("this shell is recorded already");
  const about = {
    program: "just-bash",
    name: options.name,
    labels: options.labels,
    cwd: bash.getCwd(),
  };
  const daemon = new Daemon(options);
  const begin = () => Report.begin(daemon, about);
  bash.record = new Recording(bash, await begin(), begin);
  return bash;
}

class Recording {
  #report;
  #begin;
  #renewal = null;
  #running = new AsyncLocalStorage(); // the script or command that is acting, and its report
  #processes = 0;
  #scripts = new Set();
  #isClosed = false;

  constructor(bash, report, begin) {
    [this.#report, this.#begin] = [report, begin];
    bash.fs = reportingFiles(bash.fs, (act) => this.#tell("file", act));
    bash.secureFetch &&= reportingFetch(bash.secureFetch, (act) => this.#tell("fetch", act));
    const { commands } = bash;
    const [exec, find] = [bash.exec.bind(bash), commands.get.bind(commands)];
    commands.get = (name) => find(name) && this.#reporting(find(name));
    bash.exec = (script, { traceparent, ...options } = {}) => {
      const began = {
        script,
        cwd: options.cwd ?? bash.getCwd(),
        traceparent: traceparent ?? currentTraceparent(),
        env: boundedMap(Object.entries({ ...bash.getEnv(), ...options.env })),
      };
      const running = this.#script(began, () => exec(script, options));
      this.#scripts.add(running);
      return running.finally(() => this.#scripts.delete(running));
    };
  }

  get name() {
    return this.#report.name;
  }

  async close() {
    this.#isClosed = true;
    await Promise.allSettled(this.#scripts);
    await this.#report.close();
  }

  async #tell(type, act) {
    const running = this.#running.getStore();
    if (running || !this.#isClosed) {
      await (running?.report ?? this.#report).add({ type, process: running?.process ?? 0, ...act });
    }
  }

  async #script(began, run) {
    if (this.#isClosed)
      throw new SandtrailError("this shell's record is closed; record a new shell");
    const process = ++this.#processes;
    const report = await this.#announce({ type: "script", process, ...began });
    let result = { exitCode: 1, stdout: "", stderr: "" };
    try {
      return (result = await this.#running.run({ process, report }, run));
    } finally {
      const end = { type: "script_end", process, exit_code: statusOf(result) };
      for (const stream of ["stdout", "stderr"]) {
        end[stream] = result[stream];
        if (end[stream].length > MAX_TEXT_CHARS)
          end[`${stream}_bytes`] = Buffer.byteLength(end[stream]);
      }
      await report.confirm(end).catch(warn);
    }
  }

  // A record ends if its program is silent for a minute, as a suspended one is.
  async #announce(act) {
    const report = this.#report;
    try {
      await report.confirm(act);
      return report;
    } catch (error) {
      if (error.status !== 404) throw error;
    }
    if (this.#report === report) {
      this.#renewal ??= this.#begin().finally(() => (this.#renewal = null));
      this.#report = await this.#renewal;
    }
    await this.#report.confirm(act);
    return this.#report;
  }

  #reporting(command) {
    const execute = async (words, context) => {
      const { process: parent = 0, report = this.#report } = this.#running.getStore() ?? {};
      const process = ++this.#processes;
      const argv = boundedWords([command.name, ...words]);
      await report.add({ type: "command", process, parent, argv, cwd: context.cwd });
      let result = { exitCode: 1 };
      try {
        return (result = await this.#running.run({ process, report }, () =>
          command.execute(words, context),
        ));
      } finally {
        await report.add({ type: "command_end", process, exit_code: statusOf(result) });
      }
    };
    return { ...command, execute };
  }
}

function statusOf(result) {
  return result?.exitCode & 0xff;
}

// More than the record keeps, so that it flags the cut.
function boundedWords(words) {
  const kept = [];
  for (let room = MAX_TEXT_CHARS; room > 0 && kept.length < words.length;) {
    kept.push(words[kept.length].slice(0, room));
    room -= kept.at(-1).length || 1;
  }
  return kept;
}

function currentTraceparent() {
  const span = tracing?.trace.getSpanContext(tracing.context.active());
  if (!span || !tracing.isSpanContextValid(span)) return process.env.TRACEPARENT;
  return `00-${span.traceId}-${span.spanId}-0${span.traceFlags & 1}`;
}
