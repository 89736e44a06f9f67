// Owns the address, keeps the login, and says when the page is out of date.
//
// Only this script writes to the history. Each followed link, Back or Forward is a new visit, and
// every request names the latest, so no refresh that crosses a click can undo it.
//
// Unlike a cookie, local storage belongs to one port, so another user's server on this machine
// never gets the login.
const KEY = "sandtrail-login";
const STALE_MS = 7000;
const WATCH_MS = 500;

export default function ({ data, parentElement, setStateValue }) {
  const tab = (window.sandtrail ??= { visit: Date.now(), heard: Date.now() });
  const ask = (act = "") => {
    const login = localStorage.getItem(KEY) ?? "";
    const request = { visit: tab.visit, address: location.search, login, act };
    setStateValue("request", { ...request, nonce: Math.random() });
  };
  const arrive = () => {
    tab.visit += 1;
    ask();
  };

  if (data.login === null) ask();
  else if (data.login) localStorage.setItem(KEY, data.login);
  if (data.visit === tab.visit && data.address !== location.search) {
    history[data.is_a_step ? "pushState" : "replaceState"]({}, "", data.address);
  }

  tab.listeners?.abort();
  const { signal } = (tab.listeners = new AbortController());
  document.addEventListener("click", (event) => {
    const target = event.target.closest?.(".panel a[href^='?'], .panel button[value]");
    if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (target.value) return ask(target.value);
    if (!target.closest(".stays")) document.querySelector(".stMain")?.scrollTo(0, 0);
    if (target.search !== location.search) history.pushState({}, "", target.href);
    arrive();
  }, { signal });
  window.addEventListener("popstate", (event) => {
    event.stopImmediatePropagation(); // Streamlit would write its own idea of the address
    arrive();
  }, { signal, capture: true });

  clearInterval(tab.watch);
  const banner = parentElement.querySelector(".stale");
  tab.watch = setInterval(() => watch(tab, banner, Boolean(data.is_watched)), WATCH_MS);
}

// The server draws a new beat whenever the daemon has answered it. The clock is kept here,
// because a server that hangs cannot say so.
function watch(tab, banner, isWatched) {
  const beat = document.querySelector("[data-beat]")?.dataset.beat ?? tab.beat;
  if (beat !== tab.beat || !isWatched) Object.assign(tab, { beat, heard: Date.now() });
  const isStale = Date.now() - tab.heard > STALE_MS;
  if (isStale && banner.hidden) {
    const since = new Date(tab.heard).toLocaleString("sv", { timeZoneName: "short" });
    banner.textContent = `Out of date: the daemon or the dashboard has not answered since ${since}.`;
  }
  banner.hidden = !isStale;
}
