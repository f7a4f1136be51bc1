// The run's time in the status line, by the server's clock.

const MINUTE = 60_000;

export function startTimer(chat) {
  const inSeconds = new Intl.NumberFormat(chat.lang, { style: "unit", unit: "second", maximumFractionDigits: 1 });
  // How far the server's clock is ahead of this one, and the reading that said so.
  let clock = {};
  let next;

  function tick() {
    clearTimeout(next);
    const timer = chat.find("status").querySelector("[data-started]");
    if (!timer) return;
    const { started, ended, now } = timer.dataset;
    if (now !== clock.now) clock = { now, ahead: now - Date.now() };
    const elapsed = Math.max((ended || Date.now() + clock.ahead) - started, 0);
    const text = ended && elapsed < MINUTE ? inSeconds.format(elapsed / 1000) : formatDuration(elapsed);
    if (timer.textContent !== text) timer.textContent = text;
    if (!ended && chat.isConnected) next = setTimeout(tick, 1000 - (elapsed % 1000));
  }

  chat.on("painted", tick);
  tick();
}

function formatDuration(milliseconds) {
  const minutes = Math.floor(milliseconds / MINUTE);
  const pad = (number) => String(Math.floor(number) % 60).padStart(2, "0");
  return `${minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${pad(minutes)}`}:${pad(milliseconds / 1000)}`;
}
