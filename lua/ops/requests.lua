-- Calling a live run, from a client or from another run, and answering. lib/requests.lua has the keys.

-- Returns [status, text] if the request has an answer. Otherwise `client` is told when it has, and this
-- returns the run's incarnation, if it has one.
function ops.request(id, name, key, payload, client)
  local run = runs.need(id)
  local status, text = requests.send(run, name, key, payload, 'c' .. client)
  return status and { status, text } or run.incarnation
end

-- The same for a request that has been sent.
function ops.await_answer(id, key, client, incarnation)
  local run = runs.awaited(id, incarnation)
  local status, text = requests.answer_to(run, key)
  if status then return { status, text } end
  if status == false then
    refuse(
      'WaitNotFoundError',
      'run "' .. id .. '" no longer has this request: Redis lost it in a failover, or its reply has expired.'
    )
  end
  call('ZADD', keys.callers .. id, '0', key .. 'c' .. client)
  return run.incarnation
end

function ops.forget_answer(id, key)
  local run = runs.get(id)
  if run then requests.forget(run, key) end
end

-- A wait that `follows` one whose request was refused has the same deadline.
function begin.request(run, entry, args)
  requests.expect(run)
  if args.follows then entry.wake = journal.get(run, args.follows).wake end
  entry.token = requests.token(run, entry.about)
  signals.wait(run, entry)
end

function begin.response(run, entry, args)
  requests.answer(run, args.to, args.status, args.reply)
  waits.settle(run, entry, 'COMPLETED', 'null')
end

-- The request that this wait took does not fit the wait's type.
function commands.refuse_request(run, name, problem)
  requests.answer(run, name, 'failed', problem)
end

-- Without an id the key comes from the entry, so a wait that begins again does not send again.
function begin.ask(run, entry, args)
  local asked, ref = runs.need(entry.about), journal.ref(run, entry.name)
  entry.key = args.key or 'o' .. redis.sha1hex(run.stamp .. '|' .. (entry.redo or 0) .. '|' .. ref)
  local status, text = requests.send(asked, args.name, entry.key, args.payload, 'r' .. ref)
  if status then return requests.report(run, entry, asked, status, text) end
  waits.open(run, entry)
end
