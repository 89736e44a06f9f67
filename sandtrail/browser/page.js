// Runs in a world of its own in each frame, where the page's scripts cannot replace anything.
(() => {
  const CONTROLS = "a[href], button, input, select, textarea, summary, [onclick], " +
    "[contenteditable=''], [contenteditable=true], [role=button], [role=link], [role=tab], " +
    "[role=checkbox], [role=menuitem], [role=option], [role=textbox]";
  const SECRET = /passw|passcode|pwd|secret|token|one-time-code|\botp\b|\bpin\b|cc-(number|csc)|cv[cv]/i;
  const TEXT_FIELDS = "textarea, input:not([type=hidden], [type=checkbox], [type=radio], " +
    "[type=submit], [type=button], [type=reset], [type=image], [type=file])";
  const MAX_CONTROLS = 300, MAX_SECRET_CHARS = 4096;

  function* roots(root) {
    yield root;
    for (const element of root.querySelectorAll("*")) {
      if (element.shadowRoot) yield* roots(element.shadowRoot);
    }
  }
  const all = (selector) => [...roots(document)].flatMap((r) => [...r.querySelectorAll(selector)]);
  const brief = (text) => String(text ?? "").replace(/\s+/g, " ").trim().slice(0, 80);
  const isField = (e) => e.matches("input, textarea, select") || e.isContentEditable;

  // Never what a field holds.
  function name(e) {
    const pressed = e.matches("input[type=submit], input[type=button]") && e.value;
    return brief(e.getAttribute("aria-label") || e.labels?.[0]?.innerText || pressed ||
      (!isField(e) && e.innerText) || e.placeholder || e.title || e.alt || e.name || e.id);
  }

  function kind(e) {
    if (e.matches("input[type=submit], input[type=button]")) return "button";
    if (e.matches("input[type=checkbox], input[type=radio]")) return e.type;
    return e.getAttribute("role") || (e.localName === "a" ? "link" : isField(e) ? "field" : e.localName);
  }

  // A field stays secret when the page shows its password. Each has an id.
  const known = globalThis.secretFields ??= new WeakMap();
  function isSecret(e) {
    const hints = [e.type, e.autocomplete, e.name, e.id, name(e)].join(" ");
    return known.has(e) || getComputedStyle(e).webkitTextSecurity !== "none" || SECRET.test(hints);
  }

  function secretIn(e) {
    if (!e.matches?.(TEXT_FIELDS) || !isSecret(e)) return null;
    if (!known.has(e)) known.set(e, String(Math.random()));
    return { id: known.get(e), value: e.value.slice(0, MAX_SECRET_CHARS) };
  }

  function describe(e) {
    const isClosed = !isField(e) && e !== document.body; // such as a frame that cannot be read
    return { kind: brief(kind(e)), name: name(e), isPlain: !(isClosed || isSecret(e)) };
  }

  function innermost(e, next) {
    for (let inner; e && (inner = next(e)) && inner !== e;) e = inner;
    return e;
  }

  return {
    text(limit) {
      const tops = [...roots(document)].flatMap((r) => r === document ? [r.body ?? r.documentElement] : [...r.children]);
      const shown = tops.filter((e) => e && !e.matches("style, script"));
      const text = shown.map((e) => e.innerText ?? e.textContent).filter(Boolean).join("\n");
      return { title: document.title.slice(0, 1000), text: text.slice(0, limit), length: text.length };
    },
    secrets: () => all(TEXT_FIELDS).map(secretIn).filter(Boolean).slice(0, MAX_CONTROLS),
    // Reports each value at once, as the page may send it away and be gone before the next look.
    watch(binding) {
      const report = (field) => field?.value && globalThis[binding]?.(JSON.stringify(field));
      const ofItsField = (event) => report(event.target === window ?
        { id: "set", value: String(event.detail).slice(0, MAX_SECRET_CHARS) } : secretIn(event.composedPath()[0]));
      const ofAll = () => this.secrets().forEach(report);
      const listen = () => {
        for (const kind of ["input", "change", "sandtrail-set"]) addEventListener(kind, ofItsField, true);
        for (const kind of ["submit", "formdata"]) addEventListener(kind, ofAll, true);
      };
      listen();
      new MutationObserver(listen).observe(document, { childList: true }); // document.open() drops them
    },
    focused() {
      const e = innermost(document.activeElement, (e) => (e.shadowRoot ?? e.contentDocument)?.activeElement);
      return e && describe(e);
    },
    at(x, y) {
      const e = innermost(document.elementFromPoint(x, y), (e) => e.shadowRoot?.elementFromPoint(x, y));
      return e && describe(e.closest(CONTROLS) ?? e);
    },
    controls() {
      globalThis.numbered = all(CONTROLS).filter((e) => e.checkVisibility()).slice(0, MAX_CONTROLS);
      return numbered.map((e, n) => `[${n + 1}] ${kind(e)} ${name(e)}${e.href ? ` → ${e.href.slice(0, 300)}` : ""}`).join("\n");
    },
    // By its number, its name or a CSS selector. Brings it into view.
    find(target, isForTyping) {
      let e = /^\d+$/.test(target) ? globalThis.numbered?.[target - 1] :
        all(CONTROLS).find((e) => e.checkVisibility() && name(e).toLowerCase() === target.toLowerCase());
      try {
        e ??= all(target).find((e) => e.checkVisibility());
      } catch {} // it is no selector
      if (!e?.isConnected || (isForTyping && !isField(e))) return null;
      e.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
      if (isForTyping) {
        e.focus();
        e.select ? e.select() : getSelection().selectAllChildren(e);
      }
      const box = e.getClientRects()[0] ?? e.getBoundingClientRect();
      return { ...describe(e), x: box.x + box.width / 2, y: box.y + box.height / 2 };
    },
  };
})()
