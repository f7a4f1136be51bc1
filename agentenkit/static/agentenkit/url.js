// Keeps the open thread in a parameter of the page's URL, and follows Back and Forward.

export function syncUrl(chat, parameter) {
  const current = () => (chat.isNew ? "new" : chat.threadId);
  const asked = () => new URL(location.href).searchParams.get(parameter);
  const first = current();
  const path = location.pathname;
  let shown = first;
  let last = asked();
  let switching = false;

  function write(method) {
    if (shown === current()) return;
    const url = new URL(location.href);
    url.searchParams.set(parameter, (last = shown = current()));
    history[method](method === "replaceState" ? history.state : null, "", url);
  }

  chat.on("leave", () => (switching = true));
  chat.on("open", ({ remember }) => {
    switching = false;
    if (remember) write("pushState");
    else shown = current();
  });
  // A new thread gets its place in the URL with its first message.
  chat.on("painted", () => shown === "new" && !switching && write("replaceState"));
  addEventListener("popstate", () => {
    if (!chat.isConnected || location.pathname !== path || asked() === last) return;
    last = asked();
    chat.open(last ?? first, { remember: false });
  });
}
