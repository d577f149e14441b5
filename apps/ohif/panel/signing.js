// Signing a read, and starting or cancelling an amendment.
import { describePendingSearch } from './candidates.js';
import { renderRequiredInput, showDialog } from './dialog.js';
import { renderButton, renderParagraph, tags } from './dom.js';
import { prepareExport } from './exports.js';
import { goToOpenItem, listOpenItems } from './open-items.js';

const NAME_STORAGE_KEY = 'srrl-signed-by';
const MAX_NAME_LENGTH = 64;

export function renderSigningButtons(read) {
  const properties = { key: 'sign', className: 'srrl-primary' };
  if (read.isReadOnly) return renderButton('Amend…', () => startAmendment(read), { key: 'sign' });
  if (read.reply?.status === 'signed' && !read.queue.hasEdits) {
    return renderButton('Cancel amendment', () => read.setAmendmentReason(null), { key: 'sign' });
  }
  return renderButton('Sign…', () => signRead(read), properties);
}

async function signRead(read) {
  if (read.watcher.entry?.is_received) await read.watcher.pollWorklist();
  if (read.watcher.hasLateImages) return read.addNotice('Reload, and read the new images first.');
  if (!read.undecidedRows.length && !(await prepareExport(read))) return;
  const [openItem] = listOpenItems(read);
  if (openItem) {
    goToOpenItem(read, openItem);
    return read.addNotice('The read can be signed once every open item is decided.');
  }
  const { findings, exam_display: display } = read.reply;
  const values = await showDialog(
    'Sign this report',
    'Sign',
    tags.pre({ className: 'srrl-findings ohif-scrollbar' }, findings),
    renderParagraph(
      'srrl-alert',
      describePendingSearch(read) ?? read.queue.search?.coverage_warning,
    ),
    tags.p({}, tags.b({}, display.category), ` ${display.recommendation} ${display.due}`),
    renderRequiredInput('Your name', {
      name: 'name',
      value: localStorage.getItem(NAME_STORAGE_KEY) ?? '',
      maxLength: MAX_NAME_LENGTH,
      autofocus: true,
    }),
  );
  if (!values) return;
  read.signRead(values.name.trim());
  localStorage.setItem(NAME_STORAGE_KEY, values.name.trim());
}

async function startAmendment(read) {
  const values = await showDialog(
    'Amend the signed read',
    'Start amendment',
    tags.p({}, 'The signed report stays in the history. The amended read must be signed again.'),
    renderRequiredInput('Reason', { name: 'reason', maxLength: 2000 }),
  );
  if (values) read.setAmendmentReason(values.reason.trim());
}
