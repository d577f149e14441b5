// A table of the entries of `GET /worklist/`. Its kind is "series", "unqueued" or "skipped".
import { formatTier, getTierColour } from '../labels.js';
import { renderButton, renderParagraph, tags } from '../panel/dom.js';

const { a, button, span, table, tbody, td, th, thead, tr } = tags;

const STATUS_LABELS = {
  receiving: 'Receiving',
  queued: 'Queued',
  ready: 'Ready',
  in_progress: 'In progress',
  signed: 'Signed',
  failed: 'Failed',
};
const DELIVERY_LABELS = {
  pending: 'Sending to PACS',
  sent: 'Sent to PACS',
  failed: 'Not sent to PACS',
};

/** `sort` is the query's value at the first click. A minus sign means descending. */
const IDENTITY_COLUMNS = [
  { title: 'Patient', width: 16, sort: 'patient_name', render: renderPatientName },
  { title: 'ID', width: 13, sort: 'patient_id', render: (entry) => entry.patient_id },
  { title: 'Date', width: 9, sort: '-study_date', render: (entry) => entry.study_date },
  { title: 'Series', width: 15, render: renderDescription },
];
const COLUMNS = {
  series: [
    ...IDENTITY_COLUMNS,
    { title: 'Status', width: 9, sort: 'status', render: renderStatus },
    { title: 'Candidates', width: 12, sort: '-candidate_count', render: renderCandidates },
    { title: 'Highest tier', width: 9, sort: '-highest_tier', render: renderTier },
    { title: 'Notes', width: 21, render: renderNotes },
  ],
  unqueued: [...IDENTITY_COLUMNS, { title: 'Detector', width: 51, render: renderQueueButton }],
  skipped: [...IDENTITY_COLUMNS, { title: 'Reason', width: 51, render: (entry) => entry.reason }],
};

/** A series that is still arriving is not opened, since the viewer would show only a part of it. */
function buildViewerUrl({ id, status, study_uid: studyUid }) {
  if (!studyUid || status === 'receiving') return null;
  const query = new URLSearchParams({ StudyInstanceUIDs: studyUid, initialSeriesInstanceUid: id });
  return `/nodules?${query}`;
}

export function renderTable(kind, entries, controls) {
  const columns = COLUMNS[kind];
  return table(
    { className: `srrl-${kind}` },
    thead(
      {},
      tr(
        {},
        columns.map((column) => renderHeader(column, controls)),
      ),
    ),
    tbody(
      {},
      entries.map((entry) => renderRow(columns, entry, controls)),
    ),
  );
}

function renderHeader({ title, width, sort: firstSort }, { sort, setSort }) {
  const style = `width: ${width}%`;
  if (!firstSort) return th({ style }, title);
  const secondSort = firstSort.startsWith('-') ? firstSort.slice(1) : `-${firstSort}`;
  const isSorted = sort === firstSort || sort === secondSort;
  const direction = sort.startsWith('-') ? 'descending' : 'ascending';
  return th(
    { style, ariaSort: isSorted ? direction : null },
    button(
      { type: 'button', onclick: () => setSort(sort === firstSort ? secondSort : firstSort) },
      title,
    ),
  );
}

function renderRow(columns, entry, controls) {
  const url = buildViewerUrl(entry);
  function handleClick(event) {
    const hasModifier = event.ctrlKey || event.metaKey || event.shiftKey; // the link opens a tab
    if (!url || hasModifier || event.target.closest('button')) return;
    event.preventDefault();
    controls.openSeries(entry, url);
  }
  return tr(
    {
      key: entry.id,
      id: `row-${entry.id}`,
      className: url ? 'srrl-openable' : '',
      tabIndex: -1,
      onclick: handleClick,
    },
    columns.map(({ render }) => td({}, render(entry, controls))),
  );
}

/** DICOM separates the family name from the other components by a caret. */
function formatPatientName(name) {
  const [familyName, ...otherNames] = (name ?? '').split('^');
  return [familyName, otherNames.join(' ').trim()].filter(Boolean).join(', ') || 'No name';
}

function renderPatientName(entry) {
  const [name, href] = [formatPatientName(entry.patient_name), buildViewerUrl(entry)];
  return href ? a({ href }, name) : name;
}

function renderDescription(entry) {
  const { id, study_uid: studyUid, instance_count: count } = entry;
  if (!studyUid) return [id, renderParagraph('srrl-remark', 'Not DICOM: open it in 3D Slicer')];
  return [
    entry.series_description,
    renderParagraph('srrl-remark', count && `${count} image${count === 1 ? '' : 's'}`),
  ];
}

function renderStatus({ status, lung_rads: category }) {
  return [
    span({ className: `srrl-badge srrl-${status}` }, STATUS_LABELS[status]),
    status === 'signed' && renderParagraph('srrl-remark', category && `Lung-RADS ${category}`),
  ];
}

function renderCandidates({ status, candidate_count: count, undecided_count: undecidedCount }) {
  if (count == null) return null;
  const remark = count
    ? status === 'in_progress' && `${undecidedCount} to decide`
    : status !== 'signed' && 'Read the whole scan';
  return [count ? String(count) : 'None suggested', renderParagraph('srrl-remark', remark)];
}

function renderTier({ highest_tier: tier }) {
  return span({ className: 'srrl-tier', style: `color: ${getTierColour(tier)}` }, formatTier(tier));
}

function renderNotes({ id, status, reason, warning, delivery }, { queueSeries }) {
  const isUndelivered = delivery?.status === 'failed';
  const deliveryText = delivery && [
    DELIVERY_LABELS[delivery.status],
    delivery.status !== 'sent' && delivery.detail,
  ];
  return [
    renderParagraph(status === 'failed' ? 'srrl-error' : 'srrl-remark', reason),
    status === 'failed' && renderButton('Retry', () => queueSeries(id)),
    renderParagraph('srrl-warning', warning),
    renderParagraph(
      isUndelivered ? 'srrl-error' : 'srrl-remark',
      deliveryText?.filter(Boolean).join(': '),
    ),
  ];
}

function renderQueueButton({ id }, { queueSeries }) {
  return renderButton('Queue', () => queueSeries(id));
}
