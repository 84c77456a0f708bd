-- The commands of a commit that have no file of their own.

function commands.progress(run)
  run.crashes, run.suspect = nil, nil
  owners.end_trial(run)
end

-- Workflow code has the entry's signal. `misfit` notes that it saw a PayloadError instead.
function commands.take(run, name, misfit)
  call('SREM', keys.open(run), name)
  local entry = (misfit or run.shadows) and journal.get(run, name)
  if entry and entry.home and entry.origin then
    outbox.post(entry.home, 'take', run.id, name, entry.asking, entry.origin.stamp)
  end
  if entry and misfit then
    entry.misfit = true
    journal.put(run, entry)
  end
end

-- Voids an answer by hand. The code asks again in the same commit, and the wait keeps its deadline.
function commands.refuse_answer(run, name)
  local entry = journal.get(run, name)
  entry.status = 'CANCELLED'
  entry.n, entry.output, entry.by_hand = nil, nil, nil
  journal.put(run, entry)
end

function commands.take_event(run, stamp)
  events.take(run, stamp)
end

function commands.abandon(run, name, with_child)
  waits.give_up(run, name, with_child)
end

function commands.log(run, lines)
  for i, line in ipairs(lines) do
    lines[i] = encode({ clock.now, line[1], line[2] })
  end
  local extra = call('RPUSH', keys.logs .. run.id, unpack(lines)) - 1000
  if extra > 0 then
    call('LTRIM', keys.logs .. run.id, digits[extra], '-1')
    run.trimmed = (run.trimmed or 0) + extra -- so that a reader's place in the log holds still
  end
end

-- The attempts that were in flight are recorded, so the cancellation takes its place after them.
function commands.number_cancel(run)
  if not run.cancel or run.cancel.n then return end
  run.cancel.n, run.cancel.at = run.seq + 1, clock.now
  owners.wake_for_record(run)
end

-- The body has raised and its undos are running, so a replay is expected to raise too.
function commands.failing(run)
  run.failing = true
end

-- The owner has no room for what the run needs next, so the run queues for a worker that has.
function commands.give_way(run, need, waited)
  owners.release(run)
  run.gave_way, run.waited = need, waited or nil
  ready.add(run)
end

-- A cancellation that the pass had not heard of gets a pass of its own.
function commands.code_error(run, problem, knew_of_cancel)
  if run.cancel and not knew_of_cancel then return end
  lifecycle.pause(run, 'code-error', problem)
end

-- `spare` begins the names of results that a retry keeps although they follow the cut.
function commands.finish(run, status, text, cut, spare, failure)
  if failure then
    failure.retried = run.retried
    run.failure = failure
  end
  if spare then run.spare = spare end
  lifecycle.finish(run, status, text, cut or nil)
end

-- Refused while a cancellation is undelivered: the run replays and meets it.
function commands.continue_as_new(run, input)
  if run.cancel and not (run.cancel.n and run.cancel.n <= run.seen) then
    owners.release(run)
    ready.add(run)
  else
    lifecycle.continue_as_new(run, input)
  end
end
