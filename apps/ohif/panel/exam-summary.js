// The top of the panel: the exam's category and recommendation, and whether the read is saved.
import { hasQueuedDecisions, redoAction, undoAction } from '../review.js';
import { renderButton, renderParagraph, tags } from './dom.js';
import { goToOpenItem, listOpenItems } from './open-items.js';
import { formatTime } from './report-tab.js';

const { b, div, h2, p, span } = tags;

function formatSaveState(read) {
  const { queue, reply } = read;
  if (queue.error ? queue.hasEdits : read.rejectedEdits.size) return 'Not saved';
  if (!queue.isLoaded) return queue.error ? 'Not loaded' : 'Loading…';
  if (queue.hasEdits || hasQueuedDecisions()) return 'Saving…';
  if (!reply) return 'Not started';
  return read.isReadOnly ? 'Signed' : 'Saved';
}

export function renderSaveControls(read) {
  const { undoStack } = read;
  const saveState = formatSaveState(read);
  const canUndo = undoStack.lastStep || read.rejectedEdits.size;
  return [
    span({ className: 'srrl-save-state', role: 'status', title: saveState }, saveState),
    renderButton('Undo', () => undoAction(read), { title: 'Ctrl+Z', disabled: !canUndo }),
    renderButton('Redo', () => redoAction(read), { title: 'Ctrl+Y', disabled: !undoStack.canRedo }),
  ];
}

export function renderExamSummary(read) {
  const { reply, queue } = read;
  const display = reply?.exam_display;
  const openItems = listOpenItems(read);
  const isBusy = queue.hasEdits || !queue.isLoaded || hasQueuedDecisions();
  return div(
    { className: 'srrl-exam', ariaBusy: String(isBusy) },
    h2({}, display?.category ?? 'No read yet'),
    p(
      { className: 'srrl-recommendation' },
      display?.recommendation,
      ' ',
      b({}, display?.due),
      ' ',
      openItems.length &&
        renderButton(`${openItems.length} to decide`, () => goToOpenItem(read, openItems[0]), {
          key: 'open-items',
          className: 'srrl-flag srrl-open',
        }),
    ),
    renderParagraph(
      'srrl-signature',
      read.isReadOnly
        ? `Signed by ${reply.signed_by}, ${formatTime(reply.signed_at)}`
        : queue.amendmentReason && `Amending: ${queue.amendmentReason}`,
    ),
    renderParagraph(
      'srrl-alert',
      reply?.late_image_count && 'This read does not include the images that arrived after it.',
    ),
  );
}
