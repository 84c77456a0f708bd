-- A worker that serves several partitions divides its slots among them (rdurable/worker/shares.py). For that
-- it must hear where runs are waiting for it.
--
-- Message  ["backlog", {<need>: the priority of the first run that waits, ...}]
-- It also has `trial` while a suspect from here is on trial.
-- The worker's record keeps the last of them as `queued`.
local NOTHING = '{}'

-- Tells the worker of any change. It becomes vacant wherever nothing waits, even if it has no room, since it is
-- the vacant workers that are looked at when a run queues.
function backlog.report(worker)
  local waiting = worker.trial == '' and {} or { '"trial":0' }
  for _, need in ipairs(ready.NEEDS) do
    if not ready.is_vacant(worker, need) then
      local rank = call('ZRANGE', keys.heads .. need .. '|' .. worker.pool, '0', '0', 'WITHSCORES')[2]
      if not rank then
        backlog.vacate(worker, need)
      elseif need ~= 's' or worker.trial == '' then
        waiting[#waiting + 1] = '"' .. need .. '":' .. digits[fairness.priority_of(tonumber(rank))]
      end
    end
  end
  local news = '{' .. table.concat(waiting, ',') .. '}'
  if news ~= (worker.queued or NOTHING) then
    workers.set(worker, 'queued', news ~= NOTHING and news)
  elseif news == NOTHING or not worker.remind then
    return
  end
  worker.remind = false
  workers.tell(worker.id, '["backlog",' .. news .. ']')
end
