-- How many runs each fair key has in the backlog. These are the counts by which keys take turns.

-- A page of the queues that have had a run with a key: [next cursor, queues].
function ops.fair_queues(cursor)
  local found = {}
  cursor = scan.set(keys.backlog, cursor, function(queue)
    if fairness.takes_turns(keys.ready .. queue) then found[#found + 1] = queue end
    work.left = work.left - 0.05
  end)
  return { cursor, found }
end

-- A page of one queue's keys: [next cursor, [[key, priority, runs], ...]].
function ops.fair_keys(queue, cursor)
  local found = {}
  cursor = fairness.scan_keys(keys.ready .. queue, cursor, function(key, priority, members)
    found[#found + 1] = { key, priority, members }
    work.left = work.left - 0.1
  end)
  return { cursor, found }
end
