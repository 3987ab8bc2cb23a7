// Figures as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fine = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} [number] */
export const count = (number = 0) => whole.format(number);

/** @param {number} number */
export const compact = (number) => short.format(number);

/** @param {number} [number] */
export const rate = (number = 0) => `${(Math.abs(number) < 10 ? fine : whole).format(number)}/s`;

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} [size] */
export function bytes(size = 0) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  const scaled = size / 1024 ** power;
  return `${(scaled < 100 ? fine : whole).format(scaled)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

/** @param {number} time */
export const ago = (time) => `${duration(Date.now() - time)} ago`;

/** @param {number} time */
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

/** @param {number} time */
export const moment = (time) => new Date(time).toLocaleString("sv");

/** @param {string} name */
export const exchangeName = (name) => name || "(default)";

/** A value of a field table. @param {unknown} value */
export const fieldValue = (value) => (typeof value === "string" && value ? value : JSON.stringify(value));

/** @param {unknown} failure */
export function reason(failure) {
  const text = failure instanceof Error ? failure.message : String(failure);
  return text.charAt(0).toUpperCase() + text.slice(1);
}
