// Keeps a view's data fresh for as long as the view is shown.

const INTERVAL_MS = 2500;

/** One showing of a view. */
export class Visit {
  /** @type {(() => Promise<void>)[]} */
  #jobs = [];
  /** @type {Map<unknown, unknown>} */
  #failures = new Map();
  #ending = new AbortController();
  #report;
  #isConcluding = false;
  /** Replaces the refresh in `changed`, for a list that is not polled. @type {(() => void) | undefined} */
  onchanged;
  signal = this.#ending.signal;

  /** @param {(failure: unknown) => void} report Is given the first current failure, or nothing once there is none. */
  constructor(report) {
    this.#report = report;
    document.addEventListener("visibilitychange", () => document.hidden || this.refresh(), { signal: this.signal });
  }

  /**
   * Loads and shows now, and again after each interval while the tab is visible. An answer that a later request has
   * overtaken is dropped.
   * @template T @param {() => Promise<T>} load @param {(data: T) => void} show @returns A way to run it at once.
   */
  poll(load, show, intervalMs = INTERVAL_MS) {
    let [timer, latest] = [0, 0];
    const job = async () => {
      clearTimeout(timer);
      if (this.signal.aborted || this.#isConcluding) return;
      const turn = ++latest;
      const isWanted = () => turn === latest && !this.signal.aborted;
      try {
        const data = await load();
        if (!isWanted()) return;
        show(data);
        this.#failures.delete(job);
      } catch (failure) {
        if (!isWanted()) return;
        this.#failures.set(job, failure);
      }
      this.#report(this.#failures.values().next().value);
      timer = setTimeout(() => document.hidden || job(), intervalMs);
    };
    this.#jobs.push(job);
    job();
    return job;
  }

  refresh = () => {
    for (const job of this.#jobs) job();
  };

  /** To be called once the user has added or removed messages. */
  changed = () => (this.onchanged ?? this.refresh)();

  /** Stops polling while `remove` does away with what is shown, and resumes if it fails. @param {() => Promise<unknown>} remove */
  async conclude(remove) {
    this.#isConcluding = true;
    try {
      await remove();
    } catch (failure) {
      this.#isConcluding = false;
      this.refresh();
      throw failure;
    }
  }

  end() {
    this.#ending.abort();
  }
}

/** Waits for a pause in typing. @param {() => unknown} action @param {AbortSignal} signal */
export function debounced(action, signal) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || action(), 150);
  };
}
