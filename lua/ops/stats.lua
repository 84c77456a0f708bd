-- Counts over a whole partition. There may be any number of workflows, so each comes in pages.

local function count_runs(workflow, command, ...)
  local counts = {}
  for _, status in ipairs(runs.STATUSES) do
    counts[status] = call(command, keys.runs(status, workflow), ...)
  end
  work.left = work.left - 0.2
  return counts
end

local function counts(stats, cursor)
  return scan.set(keys.names, cursor, function(workflow)
    stats.counts[workflow] = count_runs(workflow, 'ZCARD')
  end)
end

local function queues(stats, cursor)
  return scan.set(keys.backlog, cursor, function(queue)
    stats.queues[queue] = { call('ZCARD', keys.ready .. queue), fairness.oldest(keys.ready .. queue) }
    work.left = work.left - 0.2
  end)
end

local function live_workers(stats, cursor)
  return scan.sorted_set(keys.leases, cursor, function(id)
    if tonumber(call('ZSCORE', keys.leases, id) or 0) < clock.real then return end
    local row = call('HMGET', keys.worker .. id, 'info', 'places')
    stats.workers[id] = { decode(row[1]), tonumber(row[2]), call('SCARD', keys.owned .. id) }
    work.left = work.left - 0.2
    spend_bytes(4 * #row[1]) -- short texts, each decoded and encoded again
  end)
end

local function outboxes(stats, cursor)
  return scan.sorted_set(keys.outboxes, cursor, function(target)
    local oldest = call('LINDEX', keys.outbox .. target, '0')
    if not oldest then return end
    stats.outboxes[target] = { call('LLEN', keys.outbox .. target), math.floor(oldest:sub(3, 18) / 1000) }
    spend_bytes(#oldest)
  end)
end

local PARTS = { counts, queues, live_workers, config.partitions and outboxes }

-- `more` in the result is false, or the arguments that give the rest of each of the PARTS.
function ops.stats(part, cursor)
  local stats = { now = clock.now, counts = {}, queues = {}, workers = {}, outboxes = {}, more = false }
  for i = part or 1, #PARTS do
    cursor = PARTS[i](stats, cursor or '0')
    if cursor ~= '0' then
      stats.more = { i, cursor }
      break
    end
  end
  stats.timers = call('ZCARD', keys.timers)
  stats.tokens = call('SCARD', keys.tokens)
  stats.events = call('SCARD', keys.buffered)
  stats.memory = call('INFO', 'memory')
  stats.node = config.partitions and call('INFO', 'server'):match('run_id:(%x+)') or ''
  return stats
end

-- For the bucket of `width` ms from `from`, the runs created in it by the status that they have now.
-- Returns [next cursor, workflow -> status -> count].
function ops.started_page(from, width, cursor)
  local found = {}
  local first = from .. '000'
  local beyond = '(' .. from + width .. '000'
  cursor = scan.set(keys.names, cursor, function(workflow)
    found[workflow] = count_runs(workflow, 'ZCOUNT', first, beyond)
  end)
  return { cursor, found }
end
