// Which tab and which sections of the panel are open. It is not saved.
import { session } from '../session.js';

export const viewState = { tab: 'Nodules', openSections: new Set() };

export function selectTab(tab) {
  viewState.tab = tab;
  session.notifyChange();
}

export function openSection(name, isOpen = true) {
  viewState.openSections[isOpen ? 'add' : 'delete'](name);
  session.notifyChange();
  if (!isOpen) return;
  requestAnimationFrame(() =>
    document.getElementById(`srrl-section-${name}`)?.scrollIntoView({ block: 'nearest' }),
  );
}
