// The OHIF mode: the stock basic viewer, with our panel open and our tool in hand.
import { bindKeys } from './keys.js';
import { session } from './session.js';
import { host } from './viewer/host.js';
import { followViews } from './viewer/navigation.js';
import { TOOL_GROUP_IDS, TOOL_NAME } from './viewer/nodule-tool.js';
import { followPrior } from './viewer/side-by-side.js';

const ID = 'srrl-mode';

const toolButton = {
  id: TOOL_NAME,
  uiType: 'ohif.toolButton',
  props: {
    icon: 'tool-probe',
    label: 'Score a nodule',
    tooltip: 'Click a nodule to score it',
    commands: {
      commandName: 'setToolActiveToolbar',
      commandOptions: { toolGroupIds: TOOL_GROUP_IDS },
    },
    evaluate: 'evaluate.cornerstoneTool',
  },
};

// Of a study's series, open the CT that is best to score: a thin, even stack and not the scout.
const hangingProtocol = (stock) => ({
  ...stock,
  id: ID,
  name: 'Nodules',
  displaySetSelectors: {
    defaultDisplaySetId: {
      seriesMatchingRules: [
        { weight: 100, attribute: 'isDisplaySetFromUrl', constraint: { equals: true } },
        { weight: 20, attribute: 'Modality', constraint: { equals: 'CT' } },
        ...[0, 30, 100, 200, 400].map((value) => ({
          weight: 5,
          attribute: 'numImageFrames',
          constraint: { greaterThan: { value } },
        })),
      ],
    },
  },
});

function takeTool() {
  const { toolGroupService } = host.services;
  for (const id of TOOL_GROUP_IDS) {
    const group = toolGroupService.getToolGroup(id);
    const bindings = [{ mouseButton: host.tools.Enums.MouseBindings.Primary }];
    group.setToolPassive(group.getActivePrimaryMouseButtonTool());
    toolGroupService.addToolsToToolGroup(id, { active: [{ toolName: TOOL_NAME, bindings }] });
  }
}

async function modeFactory({ loadModules }) {
  const [{ modeInstance: basic }] = await loadModules(['@ohif/mode-basic']);
  const [route] = basic.routes;
  const layout = route.layoutInstance;
  const { hangingProtocolService } = host.services;
  hangingProtocolService.addProtocol(
    ID,
    hangingProtocol(hangingProtocolService.getProtocolById('default')),
  );
  let listeners; // an AbortController, while the mode is open
  return {
    ...basic,
    id: ID,
    routeName: 'nodules',
    displayName: 'Score nodules',
    hide: false,
    hangingProtocol: ID,
    modeModalities: ['CT'],
    toolbarButtons: [...basic.toolbarButtons, toolButton],
    toolbarSections: [
      ...basic.toolbarSections,
      {
        primary: [
          TOOL_NAME,
          'MeasurementTools',
          'Zoom',
          'Pan',
          'WindowLevel',
          'Layout',
          'Crosshairs',
          'MoreTools',
        ],
      },
    ],
    routes: [
      {
        ...route,
        layoutInstance: {
          ...layout,
          props: {
            ...layout.props,
            leftPanelInitialExpandedWidth: 165,
            rightPanels: ['srrl.panelModule.nodules', ...layout.props.rightPanels],
            rightPanelClosed: false,
            rightPanelInitialExpandedWidth: 420,
          },
        },
      },
    ],

    onModeEnter(managers) {
      basic.onModeEnter.call(this, managers);
      managers.appConfig.showStudyList = true; // enables the header's link to `/`
      takeTool();
      listeners = new AbortController();
      for (const listen of [followViews, followPrior, bindKeys]) listen(listeners.signal);
    },

    onModeExit(managers) {
      listeners?.abort();
      session.closeStudy();
      basic.onModeExit.call(this, managers);
    },
  };
}

export default { id: ID, modeFactory };
