// The side panel. It is described anew after each change, and `updateChildren` applies the difference.
import { COMMANDS } from '../keys.js';
import { listCaveats } from '../labels.js';
import { session } from '../session.js';
import { renderCandidateDetail, renderSearchStatus } from './candidates.js';
import { loadStylesheet, renderButton, renderParagraph, tags, updateChildren } from './dom.js';
import { renderExamSummary, renderSaveControls } from './exam-summary.js';
import { renderExamTab } from './exam-tab.js';
import { getExportStatus, renderExportButtons } from './exports.js';
import { renderMessages } from './messages.js';
import { renderNoduleDetail } from './nodule-detail.js';
import { renderPriorChoice } from './prior-choice.js';
import { renderReportTab } from './report-tab.js';
import { renderRowList } from './row-list.js';
import { renderSigningButtons } from './signing.js';
import { selectTab, viewState } from './view-state.js';

const { dd, div, dl, dt, footer, header, main, nav, p } = tags;

const TABS = {
  Nodules: renderNodulesTab,
  Exam: renderExamTab,
  Report: renderReportTab,
  Keys: renderKeysTab,
};

let root = null;
let shownRead = null;
let shownRowId = null;

loadStylesheet(new URL('panel.css', import.meta.url));
session.addEventListener('change', updatePanel);

/** React calls this with the panel's node, and with null when the panel closes. */
export function mountPanel(node) {
  root = node;
  if (!node) return;
  // OHIF binds Enter and Space on the document, and would cancel their action on a button.
  node.onkeydown = node.onkeypress = (event) => {
    if (event.key === 'Enter' || event.key === ' ') event.stopPropagation();
  };
  updatePanel();
}

function updatePanel() {
  if (!root) return;
  const read = session.current;
  const row = read?.selectedRow;
  const isNewSelection = row && row.id !== shownRowId;
  if (isNewSelection || (read && read !== shownRead)) viewState.tab = 'Nodules';
  [shownRead, shownRowId] = [read ?? shownRead, row?.id];
  updateChildren(root, renderPanel(read));
  if (isNewSelection) {
    root.querySelector('.srrl-pick[aria-pressed=true]')?.scrollIntoView({ block: 'nearest' });
  }
}

function renderPanel(read) {
  if (!read) return [renderParagraph('srrl-invite', 'Open a CT series to score nodules.')];
  if (!session.info) return [renderMessages(read)];
  return [
    header({}, renderExamSummary(read), renderPriorChoice(read)),
    renderTabs(read),
    main({ key: read.seriesUid }, TABS[viewState.tab](read)),
    renderMessages(read),
    footer(
      {},
      p({ className: 'srrl-status', role: 'status' }, getExportStatus(read)),
      div({ className: 'srrl-buttons' }, renderSigningButtons(read), renderExportButtons(read)),
      renderParagraph('srrl-quiet', [...listCaveats(read.rows), formatModel(read)].join(' ')),
    ),
  ];
}

function renderNodulesTab(read) {
  const row = read.selectedRow;
  const renderDetail = row?.candidate ? renderCandidateDetail : renderNoduleDetail;
  return [renderSearchStatus(read), renderRowList(read), row && renderDetail(read, row)];
}

const renderTabs = (read) =>
  nav(
    {},
    Object.keys(TABS).map((tab) =>
      renderButton(tab, () => selectTab(tab), {
        className: 'srrl-tab',
        ariaPressed: String(tab === viewState.tab),
      }),
    ),
    renderSaveControls(read),
  );

function formatModel({ reply }) {
  const { name, version } = reply?.model ?? session.info.model;
  const remark = reply && !reply.is_current_model ? ', which is no longer the server’s' : '';
  return `For research; not a medical device. Model ${name} ${version}${remark}.`;
}

function renderKeysTab() {
  const entries = [
    ...COMMANDS.map(({ keys, label }) => [keys.join(', '), label]),
    ['Esc', 'Put the calipers or the brush away'],
    ['Click', 'Mark or select a nodule'],
    ['Drag', 'Move a point or a caliper’s end; elsewhere, change the window'],
  ];
  return dl(
    { className: 'srrl-page srrl-keys' },
    entries.map(([keys, text]) => [dt({}, keys), dd({}, text)]),
  );
}
