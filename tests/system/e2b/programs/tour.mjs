// The JavaScript SDK and its code interpreter, as E2B's manual teaches them.
import assert from 'node:assert/strict'
import { CommandExitError, FileType, NotFoundError, TimeoutError } from 'e2b'
import { Sandbox } from '@e2b/code-interpreter'

const sandbox = await Sandbox.create({ metadata: { job: 'tour é' }, envs: { COLOUR: 'green' } })
console.log(sandbox.sandboxId)
const { commands, files, pty } = sandbox

await sandbox.setTimeout(900_000)
const info = await sandbox.getInfo()
assert.ok(info.endAt - info.startedAt >= 900_000)
const query = { metadata: { job: 'tour é' }, state: ['running', 'paused'] }
const listed = await Sandbox.list({ query }).nextItems()
assert.deepEqual(listed.map((found) => found.sandboxId), [sandbox.sandboxId])

assert.equal((await commands.run('echo $(whoami) $PWD $COLOUR')).stdout, 'user /home/user green\n')
await assert.rejects(commands.run('exit 3'), (e) => e instanceof CommandExitError && e.exitCode === 3)
await assert.rejects(commands.run('sleep 1000', { timeoutMs: 500 }), TimeoutError)
const sorting = await commands.run('sort', { background: true, stdin: true })
await commands.sendStdin(sorting.pid, 'pear\napple\n')
await sorting.disconnect()
assert.ok((await commands.list()).some((process) => process.pid === sorting.pid))
const again = await commands.connect(sorting.pid)
await commands.closeStdin(sorting.pid)
assert.equal((await again.wait()).stdout, 'apple\npear\n')
const sleeper = await commands.run('sleep 1000', { background: true })
assert.equal(await sleeper.kill(), true)
await assert.rejects(sleeper.wait(), CommandExitError)

let screen = ''
const terminal = await pty.create({ cols: 80, rows: 24, onData: (data) => (screen += Buffer.from(data)) })
await pty.resize(terminal.pid, { cols: 120, rows: 40 })
await pty.sendInput(terminal.pid, new TextEncoder().encode('stty size; exit\n'))
await terminal.wait()
assert.match(screen, /40 120/)

await files.write([{ path: 'notes/é.txt', data: 'héllo' }, { path: 'b.bin', data: Uint8Array.of(0, 255).buffer }])
assert.equal(await files.read('/home/user/notes/é.txt'), 'héllo')
assert.deepEqual(await files.read('b.bin', { format: 'bytes' }), Uint8Array.of(0, 255))
await files.write('streamed.txt', new Blob(['in pieces']).stream(), { gzip: true })
assert.equal(await files.read('streamed.txt'), 'in pieces')
await files.write('empty.txt', '')
assert.equal(await files.read('empty.txt'), '')
assert.equal(await files.makeDir('notes'), false)
assert.equal((await files.rename('b.bin', 'notes/b.bin')).size, 2)
const entries = (await files.list('notes')).map((entry) => [entry.name, entry.type])
assert.deepEqual(entries.sort(), [['b.bin', FileType.FILE], ['é.txt', FileType.FILE]])
await assert.rejects(files.read('b.bin'), NotFoundError)
let notice
const change = new Promise((resolve) => (notice = resolve))
const watcher = await files.watchDir('notes', notice)
await files.remove('notes/b.bin')
assert.deepEqual([(await change).name, (await change).type], ['b.bin', 'remove'])
await watcher.stop()

await sandbox.runCode('x = 6')
const cell = await sandbox.runCode('from IPython.display import HTML; display(HTML("<b>hi</b>")); x * 7')
assert.deepEqual([cell.text, cell.results[0].html], ['42', '<b>hi</b>'])
const context = await sandbox.createCodeContext({ language: 'typescript' })
await sandbox.runCode('const greet = (name: string): string => `hello ${name}`', { context })
const greeting = await sandbox.runCode('console.log(greet("you"))', { context })
assert.equal(greeting.logs.stdout.join(''), 'hello you\n')
assert.equal((await sandbox.runCode('null.x', { language: 'js' })).error.name, 'TypeError')
await sandbox.removeCodeContext(context)
assert.ok((await sandbox.listCodeContexts()).every((other) => other.id !== context.id))

await assert.rejects(sandbox.getMetrics(), /Sandtrail does not support GET/)
assert.equal(await sandbox.pause(), true)
const resumed = await Sandbox.connect(sandbox.sandboxId)
assert.equal((await resumed.runCode('x')).text, '6')
await sandbox.kill()
assert.equal(await sandbox.isRunning(), false)
