// Serves a page from the sandbox, and fetches it at the sandbox's own host name.
import assert from 'node:assert/strict'
import { Sandbox } from '@e2b/code-interpreter'

const sandbox = await Sandbox.create()
console.log(sandbox.sandboxId)
await sandbox.files.write('index.html', '<h1>hi</h1>')
await new Promise((onStdout) =>
  sandbox.commands.run('python3 -u -m http.server 3000', { background: true, onStdout }))
const page = await fetch(`https://${sandbox.getHost(3000)}`)
assert.equal(await page.text(), '<h1>hi</h1>')
assert.deepEqual((await sandbox.runCode('echo 42', { language: 'bash' })).logs.stdout, ['42\n'])
await sandbox.kill()
