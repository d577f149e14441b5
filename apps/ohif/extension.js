// The OHIF extension: a mouse tool and a panel, loaded at run time into the stock build.
import { mountPanel } from './panel/panel.js';
import { joinHost } from './viewer/host.js';
import { defaultToLungWindow } from './viewer/lung-window.js';
import { registerTool } from './viewer/nodule-tool.js';
import { createReactDiv } from './viewer/react-element.js';
import { shareUndoHistory } from './viewer/rulers.js';
import { addWorklistRoute } from './viewer/worklist-route.js';

const Panel = () => createReactDiv('srrl-panel', mountPanel);

export default {
  id: 'srrl',

  preRegistration(managers) {
    joinHost(managers);
    defaultToLungWindow();
    registerTool();
    shareUndoHistory();
    addWorklistRoute();
  },

  getPanelModule: () => [
    {
      name: 'nodules',
      label: 'Nodules',
      iconName: 'tool-circle',
      iconLabel: 'Nodules',
      component: Panel,
    },
  ],
};
