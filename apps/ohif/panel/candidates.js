// The detector's suggestions: the outcome of the search, their rows, and the selected one's details.
import { formatRowName, formatTier, getRowColour, getTierColour } from '../labels.js';
import { decideCandidate, setExamValue } from '../read/edits.js';
import { requestDecision } from '../review.js';
import { session } from '../session.js';
import { activateRow } from '../viewer/navigation.js';
import { renderButton, renderParagraph, tags } from './dom.js';
import { openSection, viewState } from './view-state.js';

const { button, dd, details, div, dl, dt, fieldset, h3, p, span, summary } = tags;

const COVERAGE_FINDING = 'lungs-not-assessable';
const DECISION_LABELS = { accept: 'accepted', reject: 'rejected' };
const PENDING_TEXTS = {
  receiving: 'This series is still arriving.',
  queued: 'This series is queued for the detector.',
};

export const describePendingSearch = ({ isSearching, watcher }) =>
  isSearching ? 'Searching…' : PENDING_TEXTS[watcher.entry?.status];

export function renderSearchStatus(read) {
  const { search, isLoaded } = read.queue;
  const { warning, reason } = read.watcher.entry ?? {};
  const pendingText = describePendingSearch(read);
  const canSearch = isLoaded && !search && !read.isReadOnly && session.info.has_detector;
  const otherWarning = warning?.replace(search?.coverage_warning ?? '', '').trim();
  return div(
    { className: 'srrl-search' },
    search?.coverage_warning ? renderCoverageWarning(read) : renderParagraph('', search?.display),
    canSearch
      ? div(
          { className: 'srrl-line' },
          p({}, pendingText ?? reason ?? 'The detector has not searched this series.'),
          renderButton('Find nodules', () => read.searchSeries(), { disabled: read.isSearching }),
        )
      : renderParagraph('', pendingText),
    renderParagraph('srrl-alert', otherWarning),
  );
}

function renderCoverageWarning(read) {
  const findings = read.draft.options.exam_findings ?? [];
  const addFinding = () =>
    setExamValue(read, 'options', 'exam_findings', [...findings, COVERAGE_FINDING]);
  const label = session.info.exam_choices.exam_findings[COVERAGE_FINDING];
  const isOffered = !read.isReadOnly && !findings.includes(COVERAGE_FINDING);
  return div(
    { className: 'srrl-alert' },
    p({}, read.queue.search.display),
    div({ className: 'srrl-buttons' }, isOffered && renderButton(`Add: ${label}`, addFinding)),
  );
}

export function renderCandidateRow(read, row) {
  const { display, tier, is_new: isNew } = row.candidate;
  return div(
    {
      key: row.id,
      className: 'srrl-candidate',
      ariaBusy: String(row.decision === 'accept'),
      style: `--colour: ${getRowColour(row)}`,
    },
    button(
      {
        type: 'button',
        className: 'srrl-pick',
        ariaPressed: String(row === read.selectedRow),
        onclick: () => activateRow(read, row.id),
      },
      span({ className: 'srrl-number' }, `C${row.rank}`),
      span(
        { className: 'srrl-line' },
        span({ className: 'srrl-measured' }, display.summary),
        span({ className: 'srrl-tier', style: `color: ${getTierColour(tier)}` }, formatTier(tier)),
      ),
      span(
        { className: 'srrl-line' },
        span({ className: 'srrl-measured srrl-confidence' }, display.confidence),
        span({ className: isNew ? 'srrl-flag srrl-new' : 'srrl-flag' }, display.change),
      ),
    ),
  );
}

export function renderRejectedRows(read, rows) {
  const properties = {
    className: 'srrl-rejected',
    open: viewState.openSections.has('rejected'),
    ontoggle: ({ target }) => openSection('rejected', target.open),
  };
  const title = `${rows.length} rejected candidate${rows.length === 1 ? '' : 's'}`;
  const content = rows.map((row) => renderCandidateRow(read, row));
  return rows.length && details(properties, summary({}, title), content);
}

export function renderCandidateDetail(read, row) {
  const { display, tier } = row.candidate;
  const facts = Object.entries({
    Location: display.location,
    Appearance: display.summary,
    Tier: formatTier(tier),
    Change: display.change,
    Detector: display.confidence,
    'LPS, mm': row.pointLps.map((mm) => mm.toFixed(1)).join(', '),
  });
  return div(
    { key: 'candidate', className: 'srrl-detail ohif-scrollbar' },
    h3({}, formatRowName(row), span({}, DECISION_LABELS[row.decision] ?? 'to decide')),
    fieldset(
      { disabled: read.isReadOnly },
      div({ className: 'srrl-buttons' }, renderDecisionButtons(read, row)),
    ),
    dl(
      {},
      facts.map(([name, value]) => value && [dt({ key: name }, name), dd({ key: name }, value)]),
    ),
    renderParagraph('srrl-quiet', 'A candidate counts in the exam only once you accept it.'),
  );
}

/** The buttons then apply to the next candidate, so a double click or a held key counts once. */
function renderDecisionButtons(read, { candidate, decision }) {
  const renderAction = (text, run, properties) =>
    renderButton(text, ({ detail }) => detail < 2 && run(), {
      onkeydown: (event) => !(event.repeat && event.key === 'Enter'),
      ...properties,
    });
  if (decision === 'accept') return null;
  if (decision) return renderAction('Restore', () => decideCandidate(read, candidate.id));
  return [
    renderAction('Accept', () => requestDecision(read, 'accept'), {
      className: 'srrl-primary srrl-shortcut',
      ariaKeyShortcuts: 'A',
    }),
    renderAction('Reject', () => requestDecision(read, 'reject'), {
      className: 'srrl-shortcut',
      ariaKeyShortcuts: 'R',
    }),
  ];
}
