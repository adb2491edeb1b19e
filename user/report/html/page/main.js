/* global html, ProcessGroups, Stacks, Explorer, SiteFigures, SiteChanges, findingList, overviewSection,
   memorySections, listSections, comparisonSections, scanSections, useScanWords, ProcessList, processLabel */
'use strict';

const data = JSON.parse(document.getElementById('data').textContent);
const stacks = new Stacks(data.stacks);
const choice = document.getElementById('process');
let explorer = null;
if (data.is_scan) useScanWords();

// Only metrics that have something to show are offered; the user's last choice comes first.
function explore(model) {
  const metrics = data.metrics.filter(metric => model.has(metric));
  const wanted = explorer ? explorer.metric.name : data.metric;
  explorer = metrics.length
    ? new Explorer(model, metrics, metrics.find(({ name }) => name === wanted) || metrics[0]) : null;
  return explorer ? explorer.sections : [];
}

function show(title, sections) {
  const shown = sections.flat().filter(Boolean);
  document.title = `${title} - heaptap`;
  document.getElementById('report').replaceChildren(...shown);
  document.getElementById('contents').replaceChildren(...shown.map(({ id, dataset }) =>
    html('a', { href: `#${id}` }, dataset.name)));
}

function showProcess(process, processList) {
  const [timeline, ...figures] = memorySections(process, data);
  show(process.name, [
    overviewSection(process, data, number => explorer && explorer.revealNumber(number)),
    processList, timeline,
    data.has_stacks && explore(new SiteFigures(stacks, process.sites)), figures,
    data.is_scan ? scanSections(process.scan) : listSections(process, stacks),
  ]);
}

function showFailure({ message }) {
  show('Error', [html('section', {}, `This process cannot be unpacked: ${message}. `,
    'Use a newer browser, or make a page for it with --process.')]);
}

function showProfile() {
  const groups = new ProcessGroups(data.groups);
  choice.append(...groups.choices.map(each => html('option', {}, processLabel(each, data))));
  const list = new ProcessList(groups.choices, data, chosen => {
    choice.selectedIndex = groups.choices.indexOf(chosen);
    showChosen();
    scrollTo(0, 0);
  });
  const showChosen = () => {
    const index = choice.selectedIndex;
    list.mark(groups.choices[index]);
    // The user may have chosen again while this one was unpacked.
    groups.open(index, process =>
      index === choice.selectedIndex && showProcess(process, !choice.hidden && list.element), showFailure);
  };
  choice.hidden = groups.choices.length < 2;
  choice.addEventListener('change', showChosen);
  if (groups.choices.length) showChosen();
  else show('No process', [html('section', {}, 'The profile has no process.', findingList(data.findings))]);
}

function showComparison() {
  const [overview, ...lists] = comparisonSections(data);
  show(data.title, [overview, explore(new SiteChanges(stacks, data.sites)), lists]);
}

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? 'dark' : 'light';
  if (explorer) explorer.flame.draw();
}

function switchTheme() {
  setTheme(document.documentElement.dataset.theme === 'light');
}

function handleKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches('input, select')) return;
  const action = {
    t: switchTheme,
    ...explorer && {
      '/': () => explorer.searchBox.focus(),
      m: () => explorer.chooseNextMetric(),
      i: () => explorer.invertButton.click(),
    },
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

const darkPreference = matchMedia('(prefers-color-scheme: dark)');
setTheme(darkPreference.matches);
darkPreference.addEventListener('change', ({ matches }) => setTheme(matches));
document.getElementById('theme').addEventListener('click', switchTheme);
document.addEventListener('keydown', handleKey);
if (data.groups) showProfile();
else showComparison();
