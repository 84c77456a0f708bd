-- The `call` command: how every journal entry other than a step begins.
-- begin[kind](run, entry, arguments, earlier entry or nil) settles the entry or opens it.
local function done(r, e, text)
  waits.settle(r, e, 'COMPLETED', text or 'null')
end

function commands.call(r, e, args)
  local old = journal.get(r, e.name)
  if old and not journal.VOID[old.status] then return end
  e.started, e.redo = clock.now, old and old.redo or nil
  -- A wait that was abandoned and is reached after all keeps its deadline.
  old = old and old.status == 'CANCELLED' and old.kind == e.kind and old or nil
  e.wake = old and old.wake or e.wake or args.delay and clock.exact + args.delay
  local ok, problem = pcall(begin[e.kind], r, e, args, old)
  if not ok then
    if type(problem) ~= 'table' then error(problem) end
    waits.settle(r, e, 'FAILED', encode({ type = problem.class, message = problem.message }))
  elseif e.open and e.wake and e.wake <= clock.exact then
    fire.w(journal.ref(r, e.name))
  end
end

begin.sleep = waits.open

-- Nothing is ever sent to this token: its line of waiters is the list of pending approvals.
function begin.approval(r, e)
  e.token = 'p|'
  waits.open(r, e)
end

function begin.signal(r, e, args)
  e.token = signals.public(args.token)
  hooks.use(r, args.token)
  signals.wait(r, e)
end

begin.webhook = begin.signal

function begin.event(r, e, args)
  events.wait(r, e, args.fields)
end

function begin.update(r, e)
  e.token = signals.reserved(r.id, 'u|' .. e.about)
  signals.wait(r, e)
end

begin.operation = begin.update

function begin.child(r, e, args)
  if args.run then children.start(r, e, args.run, args.input) end
  children.wait(r, e)
end

function begin.start(r, e, args)
  children.start(r, e, args.run, args.input)
  done(r, e, encode(args.run.id))
end

function begin.send(r, e, args)
  done(r, e, encode(signals.deliver(args.token, args.payload, args.id, args.ttl)))
end

function begin.publish(r, e, args)
  events.publish(e.about, args.payload, args.fields, args.id, args.buffer)
  done(r, e)
end

function begin.value(r, e, args)
  call('HSET', P .. 'data:' .. r.id, '=' .. e.about, args.value)
  done(r, e)
end

function begin.secret(r, e, args)
  hooks.mint(r, args.secret, args.approval, e.name)
  done(r, e, args.output)
end

function begin.patch(r, e)
  done(r, e)
end

-- A validated update goes to its run: into the buffer, or to the one wait that `answer` named.
function begin.accept(r, e, args)
  if args.wait then
    ops.answer(args.run, args.generation, args.wait_id or args.wait, args.value)
  else
    signals.send(signals.reserved(runs.need_live(args.run).id, 'u|' .. e.about), args.value)
  end
  done(r, e)
  -- At once, or a caller that gives up now would believe that the update was withdrawn.
  lifecycle.finish(r, 'completed', 'null')
end

-- An operation on an entity. Without a method it reads the state; without `reply` it does not wait.
function begin.entity(r, e, args, old)
  if not args.request then return done(r, e, call('HGET', P .. 'data:' .. args.id, '=state')) end
  local purpose = args.reply and 'a|' .. r.generation .. '|' .. (e.redo or 0) .. '|' .. e.name
  -- A late reply to a run that was removed must not reach a new run of the same id.
  if purpose and r.incarnation then purpose = 'a|r' .. digits[r.incarnation] .. purpose:sub(2) end
  if not old then ops.operate(args.id, args.workflow, args.request, purpose and { run = r.id, purpose = purpose }) end
  if not purpose then return done(r, e) end
  e.token = signals.reserved(r.id, purpose)
  signals.wait(r, e)
end

-- An entity publishes its new state and answers its caller, in one write.
local REPLY_LIFE = 3600000

function begin.reply(r, e, args)
  if args.state then call('HSET', P .. 'data:' .. r.id, '=state', args.state) end
  local to = args.to or {}
  local caller = to.run and runs.get(to.run)
  if caller and caller.ended ~= 'completed' then -- a retry may yet ask for it
    signals.send(signals.reserved(caller.id, to.purpose), args.reply)
  elseif to.client then
    signals.send('a|' .. to.key, args.reply, { expires = clock.now + REPLY_LIFE })
    workers.tell(to.client, encode({ to.key }))
  end
  done(r, e)
end
