// The findings text, the signed revisions, and the deletion of the read.
import { buildPdfUrl } from '../api.js';
import { showDialog } from './dialog.js';
import { renderButton, renderParagraph, tags } from './dom.js';

const { a, div, li, p, pre, ul } = tags;

export const formatTime = (isoTime) =>
  new Date(isoTime).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'short' });

export function renderReportTab(read) {
  const { reply } = read;
  return div(
    { key: 'report', className: 'srrl-page ohif-scrollbar' },
    !reply && renderParagraph('srrl-quiet', 'Nothing is saved for this series yet.'),
    reply && [
      ul(
        { className: 'srrl-history' },
        reply.history.map((entry) => renderRevision(read, entry)),
      ),
      pre({ className: 'srrl-findings', ariaBusy: String(!read.isSaved) }, reply.findings),
      div(
        { className: 'srrl-buttons' },
        renderButton('Delete this read…', () => deleteRead(read)),
      ),
    ],
  );
}

function renderRevision(
  read,
  { revision, lung_rads: category, amendment_reason: reason, ...entry },
) {
  const parts = [
    `Signed by ${entry.signed_by}, ${formatTime(entry.signed_at)}.`,
    category && `Lung-RADS ${category}.`,
    reason && `Amendment: ${reason}`,
  ];
  const href = buildPdfUrl(read.seriesUid, revision);
  return li(
    { key: revision, className: 'srrl-line' },
    p({}, parts.filter(Boolean).join(' ')),
    a({ href, target: '_blank', className: 'srrl-link' }, 'PDF'),
  );
}

async function deleteRead(read) {
  const scope = read.reply.history.length ? ', including its signed reports' : '';
  const warning = p({}, `This removes the read from the server${scope}. It cannot be undone.`);
  if (!(await showDialog('Delete this read?', 'Delete', warning))) return;
  await read.deleteRead().catch((error) => read.addNotice(`Not deleted. ${error.message}`));
}
