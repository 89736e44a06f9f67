// A just-bash file system that tells what is done to it, in the terms of Sandtrail's file events.

import { posix } from "node:path";

const MAX_LINKS = 40;

export function reportingFiles(fs, tell) {
  const status = (path) => fs.lstat(path).catch(() => null);

  // The real path, also of what is not there yet.
  async function resolved(path, follows, links = 0) {
    if ((path = posix.resolve("/", path)) === "/") return path;
    const folder = await fs
      .realpath(posix.dirname(path))
      .catch(() => resolved(posix.dirname(path), true, links));
    const real = posix.join(folder, posix.basename(path));
    if (!follows || links >= MAX_LINKS || !(await status(real))?.isSymbolicLink) return real;
    return resolved(posix.resolve(folder, await fs.readlink(real)), true, links + 1);
  }

  async function place(given, follows) {
    const path = await resolved(given, follows);
    const via = path === posix.resolve("/", given) ? undefined : given;
    return { path, via, before: await status(path) };
  }

  // All that is at or below a path, each folder after what it holds.
  async function tree(path, found = []) {
    const directory = (await status(path))?.isDirectory;
    for (const name of directory ? await fs.readdir(path) : [])
      await tree(posix.join(path, name), found);
    if (directory !== undefined) found.push({ path, directory });
    return found;
  }

  async function missingFolders(path) {
    if (path === "/" || (await status(path))) return [];
    return [...(await missingFolders(posix.dirname(path))), { kind: "mkdir", path }];
  }

  // The file system in memory writes over a symlink, where the others write through it.
  async function asWritten(act) {
    const wentThrough = (await resolved(act.via, true)) === act.path && (await status(act.path));
    return wentThrough ? act : { ...act, path: act.via, via: undefined, created: undefined };
  }

  // `acts` is what the operation does if it succeeds. If it fails, the last stands for the attempt.
  async function perform(operation, acts) {
    let result;
    try {
      result = await operation();
    } catch (error) {
      if (acts.length) await tell({ ...acts.at(-1), created: undefined, error: errnoOf(error) });
      throw error;
    }
    for (const act of acts)
      await tell(act.access === "write" && act.via ? await asWritten(act) : act);
    return result;
  }

  const read = async (given) => {
    const { path, via, before } = await place(given, true);
    return [
      { kind: "open", access: "read", path, via, directory: before?.isDirectory || undefined },
    ];
  };
  const write = async (given) => {
    const { path, via, before } = await place(given, true);
    const act = { kind: "open", access: "write", path, via, created: !before };
    return [...(await missingFolders(posix.dirname(path))), act];
  };
  const simple = async (kind, given, more) => {
    const { path, via } = await place(given, kind === "chmod");
    return [{ kind, path, via, ...more }];
  };

  const plans = {
    readFile: read,
    readFileBytes: read,
    readFileBuffer: read,
    readdir: read,
    readdirWithFileTypes: read,
    writeFile: write,
    appendFile: write,
    createExclusive: (path, options) => (options?.directory ? simple("mkdir", path) : write(path)),
    mkdir: async (path) => missingFolders(await resolved(path, false)),
    chmod: (path, mode) => simple("chmod", path, { mode: mode & 0o7777 }),
    symlink: (target, path) => simple("symlink", path, { target }),
    link: async (old, path) => simple("link", path, { target: await resolved(old, false) }),
    async mv(old, given) {
      const [from, to] = [await place(old, false), await place(given, false)];
      const directory = from.before?.isDirectory || undefined;
      return [
        {
          kind: "rename",
          path: from.path,
          via: from.via,
          target: to.path,
          created: !to.before,
          directory,
        },
      ];
    },
    async cp(source, given) {
      const [from, to] = [await resolved(source, true), await place(given, true)];
      const acts = [];
      for (const { path, directory } of (await tree(from)).reverse()) {
        const copy = posix.join(to.path, posix.relative(from, path));
        const isNew = !(await status(copy));
        if (directory && isNew) acts.push({ kind: "mkdir", path: copy });
        if (directory) continue;
        acts.push({ kind: "open", access: "read", path });
        acts.push({
          kind: "open",
          access: "write",
          path: copy,
          via: copy === to.path ? to.via : undefined,
          created: isNew,
        });
      }
      return acts.length ? acts : read(source);
    },
  };

  const wrapped = {
    // It may fail half way, so what is gone afterwards is what it deleted.
    async rm(given, options) {
      const { path, via, before } = await place(given, false);
      const doomed = options?.recursive
        ? await tree(path)
        : before
          ? [{ path, directory: before.isDirectory }]
          : [];
      try {
        return await fs.rm(given, options);
      } catch (error) {
        await tell({ kind: "delete", path, via, error: errnoOf(error) });
        throw error;
      } finally {
        for (const each of doomed) {
          if (!(await status(each.path))) await tell({ kind: "delete", ...each });
        }
      }
    },
  };
  for (const [name, plan] of Object.entries(plans)) {
    if (fs[name])
      wrapped[name] = async (...words) => perform(() => fs[name](...words), await plan(...words));
  }
  return new Proxy(fs, {
    get(_, name) {
      const member = Object.hasOwn(wrapped, name) ? wrapped[name] : fs[name];
      return typeof member === "function" && name !== "constructor" ? member.bind(fs) : member;
    },
  });
}

// just-bash's own errors have their code only in their message.
export function errnoOf(error) {
  const said = `${error?.cause?.code ?? error?.code ?? error?.message}`;
  return /^E[A-Z]{2,20}(?=:|$)/.exec(said)?.[0] ?? "EIO";
}
