// Follows a series' entry in the worklist, to learn of a finished search or of late images.
// Polling the read itself would take a request slot, and so suspend the server's background search.
import * as api from '../api.js';

const describeProgress = (entry) =>
  JSON.stringify([entry?.status, entry?.instance_count, entry?.candidate_count, entry?.warning]);

export class SeriesWatcher {
  entry = null; // null if the worklist does not have the series
  hasLateImages = false; // OHIF shows only the images that the series had when it was opened
  #shownProgress = null;
  #read;

  constructor(read) {
    this.#read = read;
  }

  /** A failure is ignored, since the next call repeats the request. */
  async pollWorklist() {
    const { seriesUid, queue } = this.#read;
    const lists = await api.getWorklist({ search: seriesUid }).catch(() => null);
    if (!lists) return;
    const entry = [...lists.series, ...lists.unqueued].find(({ id }) => id === seriesUid) ?? null;
    const progress = describeProgress(entry);
    if (progress === this.#shownProgress) return;
    if (entry && this.entry)
      this.hasLateImages ||= entry.instance_count !== this.entry.instance_count;
    this.entry = entry;
    this.#read.notifyChange();
    if (entry?.status === 'receiving') return;
    const isStored = entry?.status && (entry.candidate_count !== null || queue.reply);
    if (!isStored || (await queue.refreshSearch())) this.#shownProgress = progress;
  }
}
