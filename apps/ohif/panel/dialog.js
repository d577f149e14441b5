// A modal form, for the steps that need a confirmation or a reason.
import { renderButton, tags, updateChildren } from './dom.js';

const { button, div, form, h2, input, label } = tags;

/** Resolve to the form's values by name, or to null if the reader cancels. */
export function showDialog(title, confirmLabel, ...content) {
  const dialog = Object.assign(document.createElement('dialog'), {
    className: 'srrl-dialog',
    ariaLabel: title,
    onkeydown: (event) => event.stopPropagation(), // OHIF's hotkeys
    onkeypress: (event) => event.stopPropagation(),
  });
  updateChildren(dialog, [
    form(
      { method: 'dialog' },
      h2({}, title),
      content,
      div(
        { className: 'srrl-buttons' },
        renderButton('Cancel', () => dialog.close()),
        button({ className: 'srrl-primary', value: 'confirm' }, confirmLabel),
      ),
    ),
  ]);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      const values = Object.fromEntries(new FormData(dialog.firstChild));
      resolve(dialog.returnValue === 'confirm' ? values : null);
      dialog.remove();
    };
  });
}

export const renderRequiredInput = (text, properties) =>
  label({}, text, input({ type: 'text', required: true, pattern: '.*\\S.*', ...properties }));
