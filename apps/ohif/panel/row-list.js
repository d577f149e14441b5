// One row for each candidate, nodule, open click and missing nodule. Selecting one scrolls to it.
import { findDisagreement, formatHeadline, formatRowName, getRowColour } from '../labels.js';
import { deleteMarks } from '../read/edits.js';
import { session } from '../session.js';
import { activateRow } from '../viewer/navigation.js';
import { renderCandidateRow, renderRejectedRows } from './candidates.js';
import { renderButton, renderParagraph, tags } from './dom.js';

const { button, div, span } = tags;

export function renderRowList(read) {
  const { rows, listedRows, selectedRow } = read;
  const rejectedRows = rows.filter((row) => !listedRows.includes(row));
  if (rows.length) {
    return div(
      { className: 'srrl-list ohif-scrollbar' },
      listedRows.map((row) =>
        row.candidate ? renderCandidateRow(read, row) : renderRow(read, row, row === selectedRow),
      ),
      renderRejectedRows(read, rejectedRows),
    );
  }
  const isLoading =
    !read.queue.isLoaded || read.draft.shared.prior_scan !== read.queue.saved.shared.prior_scan;
  if (isLoading) return !read.queue.error && renderParagraph('srrl-invite', 'Loading…');
  if (read.isReadOnly) return renderParagraph('srrl-invite', 'No nodules.');
  return [
    renderParagraph('srrl-invite', 'Click a nodule to score it.'),
    renderParagraph('srrl-quiet', 'If there is none, sign the exam as it is.'),
  ];
}

function formatOutcome({ draft: { options } }, { result, missing }) {
  if (missing) return session.info.exam_choices.decisions[options.decisions?.[missing.id]];
  return options.guideline !== 'fleischner' && result?.display.lung_rads_brief;
}

function renderRow(read, row, isSelected) {
  const { result, missing } = row;
  const display = result?.display;
  const isOpen = row.openItems.length > 0;
  const flag = isOpen ? 'to decide' : findDisagreement(result) && 'tier disagrees';
  // The next row moves under the pointer, so the second click of a double click must not count.
  const deleteRow = ({ detail }) => detail < 2 && deleteMarks(read, row);
  return div(
    {
      key: row.id,
      className: 'srrl-row',
      ariaBusy: String(Boolean(row.isPending)),
      style: `--colour: ${getRowColour(row)}`,
    },
    button(
      {
        type: 'button',
        className: 'srrl-pick',
        ariaPressed: String(isSelected),
        onclick: () => activateRow(read, row.id),
      },
      span({ className: 'srrl-number' }, row.number ?? '?'),
      span(
        { className: 'srrl-line' },
        span({ className: 'srrl-headline' }, formatHeadline(row)),
        span({ className: 'srrl-site' }, result?.lobe ?? result?.side),
        span({ className: 'srrl-category' }, formatOutcome(read, row)),
      ),
      span(
        { className: 'srrl-line' },
        span({ className: 'srrl-measured' }, missing?.text ?? display?.summary),
        span({ className: isOpen ? 'srrl-flag srrl-open' : 'srrl-flag' }, flag),
      ),
    ),
    !missing &&
      !read.isReadOnly &&
      renderButton('✕', deleteRow, {
        className: 'srrl-delete',
        title: 'Delete',
        ariaLabel: `Delete ${formatRowName(row).toLowerCase()}`,
      }),
  );
}
