// Follows links without a reload, and keeps the login. Unlike a cookie, local storage belongs to
// one port, so another user's server on this machine never gets it.
const KEY = "sandtrail-login";

export default function ({ data, setStateValue }) {
  const ask = (request) => setStateValue("request", { ...request, nonce: Math.random() });
  if (data.login === null) ask({ login: localStorage.getItem(KEY) ?? "" });
  else if (data.login) localStorage.setItem(KEY, data.login);

  window.sandtrailListeners?.abort();
  const { signal } = (window.sandtrailListeners = new AbortController());
  document.addEventListener("click", (event) => {
    const target = event.target.closest?.(".panel a[href^='?'], .panel button[value]");
    if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (target.value) return ask({ act: target.value });
    if (!target.closest(".stays")) document.querySelector(".stMain")?.scrollTo(0, 0);
    ask({ go: target.search });
  }, { signal });
  window.addEventListener("popstate", () => ask({ go: location.search }), { signal });
}
