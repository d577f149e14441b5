// Failed requests, rejected values and notices, each with the buttons that resolve it.
import * as api from '../api.js';
import { formatRowName } from '../labels.js';
import { session } from '../session.js';
import { renderRequiredInput, showDialog } from './dialog.js';
import { renderButton, tags } from './dom.js';

const { div, p } = tags;

const renderMessage = (key, text, actions) =>
  div(
    { key, className: 'srrl-alert srrl-message', role: 'alert' },
    p({}, text),
    div(
      { className: 'srrl-buttons' },
      Object.entries(actions).map(([label, run]) => run && renderButton(label, run)),
    ),
  );

export const renderMessages = (read) =>
  div(
    { className: 'srrl-messages ohif-scrollbar' },
    renderFailure(read),
    read.watcher.hasLateImages &&
      renderMessage('late-images', 'This series now has more images than are shown here.', {
        Reload: () => location.reload(),
      }),
    [...read.rejectedEdits].map(([key, { edit, error }]) => {
      const row = read.findRow(edit.rowId);
      const text = `${row ? `${formatRowName(row)}: n` : 'N'}ot saved. ${error.message}`;
      return renderMessage(key, text, { Discard: () => read.discardRejectedEdit(key) });
    }),
    read.notices.map((notice) => {
      const actions = Object.entries({ ...notice.actions, Close: () => {} }).map(([label, run]) => [
        label,
        () => {
          read.dismissNotice(notice);
          run();
        },
      ]);
      return renderMessage(notice.text, notice.text, Object.fromEntries(actions));
    }),
  );

/** All failed requests share one message. */
function renderFailure(read) {
  const { queue } = read;
  const error = queue.error ?? session.infoError ?? read.scanError;
  if (!error) return null;
  const hasUnsavedEdits = queue.error && queue.hasEdits;
  const needsLogin = error.status === 401;
  return renderMessage(
    'failure',
    hasUnsavedEdits ? `${error.message} Your changes are kept here, but not saved.` : error.message,
    {
      'Log in…': needsLogin && (() => logIn()),
      Retry: !needsLogin && (() => session.retryRequests()),
      'Discard changes': hasUnsavedEdits && error.status >= 500 && (() => read.discardEdits()),
    },
  );
}

async function logIn(errorMessage) {
  const values = await showDialog(
    'Log in to SRRL',
    'Log in',
    errorMessage && p({ className: 'srrl-alert' }, errorMessage),
    renderRequiredInput('The server’s token', { name: 'token', type: 'password' }),
  );
  if (!values) return;
  try {
    await api.logIn(values.token);
    session.retryRequests();
  } catch (error) {
    await logIn(error.status === 401 ? 'The token is invalid.' : error.message);
  }
}
