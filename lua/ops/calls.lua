-- The `call` command: how every journal entry other than a step begins.
-- begin[kind](run, entry, arguments, earlier entry or nil) settles the entry or opens it.
local function done(run, entry, text)
  waits.settle(run, entry, 'COMPLETED', text or 'null')
end

local function begin_entry(run, entry, args, old)
  local ok, problem = xpcall(function()
    if config.partitions and remote.begin(run, entry, args, old) then return end
    begin[entry.kind](run, entry, args, old)
  end, locate)
  if not ok then
    if type(problem) ~= 'table' then error(problem, 0) end
    waits.settle(run, entry, 'FAILED', encode({ type = problem.class, message = problem.message }))
  elseif entry.open and not entry.remote and entry.wake and entry.wake <= clock.exact then
    fire.wake_wait(journal.ref(run, entry.name))
  end
end

function commands.call(run, entry, args)
  local old = journal.get(run, entry.name)
  if old and not journal.VOID[old.status] then return end
  entry.started, entry.redo = clock.now, old and old.redo or nil
  -- A wait that was abandoned and is reached after all keeps its deadline.
  old = old and old.status == 'CANCELLED' and old.kind == entry.kind and old or nil
  entry.wake = old and old.wake or entry.wake or args.delay and clock.exact + args.delay
  begin_entry(run, entry, args, old)
end

-- The same for a run in another partition. An entry that is over at once needs no `lasting` shadow.
-- `repeated` says that it was begun before, and `had_time` that its deadline was still ahead when it was sent.
function receive.begin(source, outline, entry, args, repeated, lasting, had_time)
  local shadow = lasting and remote.shadow(source, outline) or not lasting and remote.new_shadow(source, outline)
  if not shadow then return AGAIN end
  if lasting then remote.clear(shadow, entry.name) end
  entry.group, entry.fail_fast = nil, nil
  -- Its deadline passed on the way here, so it must not take what was sent after that.
  entry.late = had_time and entry.wake <= clock.exact or nil
  local ok, problem = pcall(begin_entry, shadow, entry, args, repeated or nil)
  if not ok then
    waits.settle(shadow, entry, 'FAILED', encode({ type = 'RDurableError', message = errors.text(problem) }))
  elseif lasting then
    remote.confirm(shadow, entry.name)
  end
end

begin.sleep = waits.open

-- Nothing is ever sent to this token: its line of waiters is the list of pending approvals.
function begin.approval(run, entry)
  entry.token = 'p|'
  waits.open(run, entry)
end

function begin.signal(run, entry, args)
  entry.token = signals.public(args.token)
  minted.use(run, args.token)
  signals.wait(run, entry)
end

begin.webhook = begin.signal

function begin.event(run, entry, args)
  events.wait(run, entry, args.fields)
end

function begin.update(run, entry)
  entry.token = signals.reserved(run.id, 'u|' .. entry.about)
  signals.wait(run, entry)
end

begin.operation = begin.update

function begin.child(run, entry, args)
  if args.run then children.start(run, entry, args.run, args.input) end
  children.wait(run, entry)
end

function begin.start(run, entry, args)
  children.start(run, entry, args.run, args.input)
  done(run, entry, encode(args.run.id))
end

function begin.send(run, entry, args)
  done(run, entry, encode(signals.deliver(args.token, args.payload, args.id, args.ttl)))
end

function begin.publish(run, entry, args)
  events.publish(entry.about, args.payload, args.fields, args.id, args.buffer)
  done(run, entry)
end

function begin.value(run, entry, args)
  call('HSET', keys.data .. run.id, '=' .. entry.about, args.value)
  done(run, entry)
end

function begin.tags(run, entry, args)
  lifecycle.add_tags(run, args.tags)
  done(run, entry)
end

function begin.secret(run, entry, args)
  minted.mint(run, args.secret, args.approval, entry.name)
  done(run, entry, args.output)
end

function begin.patch(run, entry)
  done(run, entry)
end

-- A validated update goes to its run: into the buffer, or to the one wait that `answer` named.
function begin.accept(run, entry, args)
  if args.wait then
    ops.answer(args.run, args.generation, args.wait_id or args.wait, args.value)
  else
    signals.send(signals.reserved(runs.need_live(args.run).id, 'u|' .. entry.about), args.value)
  end
  done(run, entry)
  -- At once, or a caller that gives up now would believe that the update was withdrawn.
  lifecycle.finish(run, 'completed', 'null')
end

-- An operation on an entity. Without a method it reads the state; without `reply` it does not wait.
function begin.entity(run, entry, args, old)
  if not args.request then return done(run, entry, call('HGET', keys.data .. args.id, '=state')) end
  local purpose = args.reply and 'a|' .. run.generation .. '|' .. (entry.redo or 0) .. '|' .. entry.name
  -- A late reply to a run that was removed must not reach a new run of the same id.
  if purpose and run.incarnation then purpose = 'a|r' .. digits[run.incarnation] .. purpose:sub(2) end
  if not old then ops.operate(args.id, args.workflow, args.request, purpose and { run = run.id, purpose = purpose }) end
  if not purpose then return done(run, entry) end
  entry.token = signals.reserved(run.id, purpose)
  signals.wait(run, entry)
end

-- An entity publishes its new state and answers its caller, in one write.
local REPLY_LIFE = 3600000

function begin.reply(run, entry, args)
  if args.state then call('HSET', keys.data .. run.id, '=state', args.state) end
  local to = args.to or {}
  local caller = to.run and runs.get(to.run)
  if caller and caller.ended ~= 'completed' then -- a retry may yet ask for it
    signals.send(signals.reserved(caller.id, to.purpose), args.reply)
  elseif to.client then
    signals.send('a|' .. to.key, args.reply, { expires = clock.now + REPLY_LIFE })
    workers.tell(to.client, encode({ to.key }))
  end
  done(run, entry)
end
