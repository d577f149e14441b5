// Takes the saved read out of the viewer: as text, as a PDF and as DICOM.
import * as api from '../api.js';
import { session } from '../session.js';
import { renderButton } from './dom.js';
import { selectTab } from './view-state.js';

const OBJECT_URL_TTL_MS = 60_000;

const statuses = new WeakMap(); // by read: `{ reply, text, staleText, isBusy }`

/** Resolve to true once the server has the read as displayed. An untouched exam is saved empty. */
export async function prepareExport(read) {
  if ((await read.waitUntilSaved()) && !read.reply) read.saveUnchanged();
  const isSaved = (await read.waitUntilSaved()) && read.reply;
  if (!isSaved) read.addNotice('Your last change is not saved. Resolve that first.');
  return Boolean(isSaved);
}

export function renderExportButtons(read) {
  const disabled = Boolean(statuses.get(read)?.isBusy);
  const dicomLabel = session.info.archive ? 'Save to archive' : 'Download DICOM';
  return [
    renderButton('Copy findings', () => runExport(read, copyFindings)),
    renderButton('PDF', () => runExport(read, openPdf)),
    renderButton(dicomLabel, () => runExport(read, exportDicom), { disabled }),
  ];
}

/** A status describes one revision, so a later change replaces it. */
export function getExportStatus(read) {
  const status = statuses.get(read);
  if (!status) return '';
  const isCurrent = status.isBusy || (status.reply === read.reply && read.isSaved);
  return isCurrent ? status.text : status.staleText;
}

async function runExport(read, run) {
  if (!(await prepareExport(read))) return;
  const { reply } = read;
  function setStatus(status) {
    statuses.set(read, { reply, ...status });
    session.notifyChange();
  }
  setStatus({ text: 'Working…', isBusy: true });
  try {
    setStatus(await run(read));
  } catch (error) {
    setStatus({});
    read.addNotice(`Not exported. ${error.message}`, { Retry: () => runExport(read, run) });
  }
}

async function copyFindings({ reply }) {
  try {
    await navigator.clipboard.writeText(reply.findings);
    return { text: 'Findings copied.', staleText: 'The read has changed since you copied it.' };
  } catch {
    // Browsers deny the clipboard to a page that came over plain HTTP from another machine.
    selectTab('Report');
    await new Promise(requestAnimationFrame);
    getSelection().selectAllChildren(document.querySelector('.srrl-panel .srrl-findings'));
    return { text: 'Press Ctrl+C to copy the findings.' };
  }
}

function openPdf({ seriesUid }) {
  const isOpen = window.open(api.buildPdfUrl(seriesUid));
  if (!isOpen) throw new Error('The browser blocked the new tab.');
  return {};
}

async function exportDicom({ seriesUid, reply }) {
  const { stored, blob, fileName } = await api.exportRead(seriesUid, reply.revision);
  const staleText = 'The read has changed since its DICOM export.';
  if (stored) return { text: `${stored.length} DICOM objects saved to the archive.`, staleText };
  const href = URL.createObjectURL(blob);
  setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_TTL_MS);
  Object.assign(document.createElement('a'), { href, download: fileName }).click();
  return { text: `Downloaded ${fileName}.`, staleText };
}
