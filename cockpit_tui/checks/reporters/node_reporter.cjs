// A reporter of the results of `node --test`, mocha, jest and vitest, which NODE_OPTIONS preloads.
// It runs in the project's Node.js, which may be old. It leaves the project's own reporters in place, and writes into
// $COCKPIT_TEST_REPORTS: `[id, outcome, message]` as JSON Lines, or the JSON report of jest and vitest.
'use strict';
const { EventEmitter } = require('events');
const { appendFileSync, readdirSync } = require('fs');
const { isMainThread } = require('worker_threads');
const path = require('path');

const directory = process.env.COCKPIT_TEST_REPORTS;
const checkoutDirectory = process.env.COCKPIT_CHECKOUT || process.cwd();
const { stringify } = JSON;

// Nested runs report nothing, since a test may expect them to fail.
function claimReportPath(extension) {
  delete process.env.COCKPIT_TEST_REPORTS;
  const index = String(readdirSync(directory).length).padStart(5, '0');
  return path.join(directory, `${index}-${process.pid}.${extension}`);
}

function writeResult(reportPath, file, names, outcome, message) {
  const relativePath = file ? path.relative(checkoutDirectory, file) : '';
  const id = names.length ? `${relativePath}::${names.join(' > ')}` : relativePath;
  try {
    appendFileSync(reportPath, `${stringify([id, outcome, String(message || '').slice(0, 4000)])}\n`);
  } catch (error) {
    // A test removed TMPDIR. The runner's exit code still decides.
  }
}

function observeEvents(listener) {
  const { emit } = EventEmitter.prototype;
  EventEmitter.prototype.emit = function (type, data, error) {
    listener(this, type, data, error);
    return emit.apply(this, arguments);
  };
}

// `testFile` is undefined if this process runs several files.
function observeNodeTests(testFile) {
  const reportPath = claimReportPath('jsonl');
  const names = [];
  let hasFailure = false;
  observeEvents((emitter, type, data) => {
    const isTestEvent = type === 'test:start' || type === 'test:pass' || type === 'test:fail';
    if (!isTestEvent || emitter.constructor.name !== 'TestsStream') return;
    names.length = data.nesting;
    names.push(data.name);
    const { error, type: testType } = data.details || {};
    const isSkipped = data.skip !== undefined || data.todo !== undefined;
    const isSuite = testType === 'suite' && !isSkipped && (!error || error.failureType === 'subtestsFailed');
    if (type === 'test:start' || isSuite) return;
    const outcome = isSkipped ? 'skipped' : type === 'test:pass' ? 'passed' : 'failed';
    hasFailure = hasFailure || outcome === 'failed';
    const isFile = !testFile && data.nesting === 0 && path.resolve(data.name) === data.file;
    if (!isFile) writeResult(reportPath, testFile || data.file, names, outcome, error ? error.message : data.skip);
    else if (error) writeResult(reportPath, data.file, [], 'unloadable', error.message);
  });
  if (!testFile) return;
  // This result stands if the file throws while it loads, or if a signal ends the process.
  writeResult(reportPath, testFile, [], 'unloadable');
  const retractFailure = (code) => (!code || hasFailure) && writeResult(reportPath, testFile, [], 'loaded');
  process.on('exit', retractFailure);
}

function observeMochaTests() {
  let reportPath;
  let runner;
  const outcomes = { pass: 'passed', fail: 'failed', pending: 'skipped' };
  observeEvents((emitter, type, test, error) => {
    // The command may pass the run to a child process, so the report is claimed only once a run starts.
    if (type === 'start' && !runner && emitter.suite) [runner, reportPath] = [emitter, claimReportPath('jsonl')];
    if (emitter !== runner || typeof outcomes[type] !== 'string') return;
    const names = test.titlePath ? test.titlePath() : [test.fullTitle()];
    const file = test.file || (test.parent && test.parent.file);
    writeResult(reportPath, file, names, outcomes[type], error && error.message);
  });
}

function addArguments(...options) {
  const separatorIndex = process.argv.indexOf('--');
  process.argv.splice(separatorIndex < 0 ? process.argv.length : separatorIndex, 0, ...options);
}

function installReporter() {
  const script = process.argv[1] || '';
  const isProgram = (name) => new RegExp(`node_modules/(\\.bin|${name}(-cli)?(/bin)?)/_?${name}(\\.[cm]?js)?$`).test(script);
  const hasArgument = (pattern) => process.argv.slice(2).some((argument) => pattern.test(argument));
  const isInProcessRun = process.execArgv.includes('--test') && /test-isolation[= ]none/.test(process.execArgv.join(' '));
  if (process.env.NODE_TEST_CONTEXT || isInProcessRun) {
    observeNodeTests(isInProcessRun ? undefined : script);
  } else if (isProgram('mocha') || /node_modules\/mocha\/lib\/cli\/cli\.c?js$/.test(script)) {
    observeMochaTests();
  } else if (isProgram('jest') && !hasArgument(/^--(json|output-?file|list-?tests|show-?config)/i)) {
    addArguments('--json', `--outputFile=${claimReportPath('json')}`);
  } else if (isProgram('vitest') && !hasArgument(/^(--output-?file|--reporter=json|(bench|list|init|json)$)/i)) {
    const consoleReporters = hasArgument(/^--reporter/) ? [] : ['--reporter=default'];
    addArguments(...consoleReporters, '--reporter=json', `--outputFile.json=${claimReportPath('json')}`);
  }
}

if (directory && isMainThread) installReporter();
