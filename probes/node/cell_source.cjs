// Turns a cell into a script that V8's console mode takes: no types, and no module syntax.
// Node exposes no parser, so patterns find the candidates, and V8 says which of them are code.
"use strict";

const Module = require("node:module");
const path = require("node:path");

const AsyncFunction = (async () => {}).constructor;
const NAME = String.raw`[\p{ID_Start}$_][\p{ID_Continue}$]*`;
const STATEMENT = new RegExp(
  String.raw`(?<![.\p{ID_Continue}$])(?:import\b\s*` +
    String.raw`(?:(?<first>${NAME})\s*,?\s*)??(?:\*\s*as\s+(?<all>${NAME})\s*|\{(?<names>[^{}]*)\}\s*)?` +
    String.raw`(?:\bfrom\s*)?(?<from>"[^"\n]*"|'[^'\n]*')(?:\s*with\s*(?<how>\{[^{}]*\}))?` +
    String.raw`|export\s*\{[^{}]*\}(?!\s*from\b)|export\s+(?:default\b|(?=const|let|var|function|class|async)))`,
  "gu",
);
const EXPRESSION = /(?<![\w$#]|[^.]\.)import(?:(?=\s*\()|\.meta\b)/g;
const DEBIANS_PACKAGES = "/usr/share/nodejs";

function asScript(source) {
  let [script, end] = ["", 0];
  for (const found of source.matchAll(STATEMENT)) {
    const before = script + source.slice(end, found.index);
    if (!compiles(`${before};{\n}`)) continue; // it is within a string, a comment or a block
    const lineBreaks = found[0].replace(/[^\n]/g, "");
    script = before + (found.groups.from ? asDeclarations(found.groups) : "") + lineBreaks;
    end = found.index + found[0].length;
  }
  script += source.slice(end);
  return script.replace(EXPRESSION, (text, at) => {
    const compilesWith = (other) =>
      compiles(script.slice(0, at) + other + script.slice(at + text.length));
    if (compilesWith("@")) return text; // it is within a string or a comment
    if (text !== "import") return "$cell.meta";
    return compilesWith("a.b") ? "$cell.load" : text; // or it is a method's name
  });
}

function asDeclarations({ first, all, names = "", from, how }) {
  const load = `await $cell.load(${from}${how ? `, { with: ${how.replaceAll("\n", " ")} }` : ""})`;
  const listed = names
    .replace(/\/\/.*|\/\*[^]*?\*\//g, "")
    .split(",")
    .map((name) => name.trim());
  const pairs = [first && `default as ${first}`, ...listed].filter(Boolean);
  const pattern = pairs.map((pair) => pair.replace(/\s+as\s+/, ": ")).join(", ");
  return `;const ${all ? `${all} = ${load}, ` : ""}{ ${pattern} } = $cell.names(${load}, ${from});`;
}

function compiles(script) {
  try {
    return Boolean(new AsyncFunction(script));
  } catch {
    return false;
  }
}

// Node's own is quick, but from Node 26 it has no enums. Types are never checked.
function typeStripper() {
  const strip = Module.stripTypeScriptTypes;
  if (strip) {
    return (source) => {
      try {
        return strip(source);
      } catch (error) {
        const compiler = findTypeScript();
        if (compiler) return transpile(compiler, source);
        if (process.allowedNodeEnvironmentFlags.has("--experimental-transform-types")) {
          return strip(source, { mode: "transform" });
        }
        throw error;
      }
    };
  }
  const compiler = findTypeScript();
  if (compiler) return (source) => transpile(compiler, source);
  throw new Error(
    `TypeScript needs Node 22.13 or later, not ${process.version}, or else the compiler: ` +
      "`npm install typescript@5`, or `apt install node-typescript`",
  );
}

function findTypeScript() {
  const load = Module.createRequire(path.join(process.cwd(), "[cell]"));
  for (const name of ["typescript", `${DEBIANS_PACKAGES}/typescript`]) {
    try {
      if (load(name).transpileModule) return load(name);
    } catch {
      // it is not installed there
    }
  }
  return null;
}

function transpile(ts, source) {
  // An import that this cell does not use must stay, for the next.
  const keepImports =
    parseInt(ts.version, 10) < 5 ? "preserveValueImports" : "verbatimModuleSyntax";
  const compilerOptions = {
    target: "esnext",
    module: "esnext",
    alwaysStrict: false,
    [keepImports]: true,
  };
  const output = ts.transpileModule(`${source}\nexport {}`, {
    compilerOptions,
    reportDiagnostics: true,
  });
  const fault = output.diagnostics.find((each) => each.file);
  if (!fault) return output.outputText;
  const line = fault.file.getLineAndCharacterOfPosition(fault.start).line + 1;
  throw new SyntaxError(
    `${ts.flattenDiagnosticMessageText(fault.messageText, " ")} (line ${line})`,
  );
}

module.exports = { asScript, typeStripper };
