-- Lists runs, newest first, by merging indexes that are sorted by creation stamp.
--
-- filter  any of: workflow, statuses, version, tags (all must match), parent, ended_since, cause_type, failed_step
-- span    [newest, oldest], as bounds of ZRANGE

local MOST_AHEAD = 64 -- runs

-- An index's newest run in the span. With a `count` above 1, those that follow it are read ahead into `rows`.
local function head(key, newest, oldest, count)
  work.left = work.left - 0.05
  local rows = call('ZRANGE', key, newest, oldest, 'BYSCORE', 'REV', 'LIMIT', '0', digits[count or 1], 'WITHSCORES')
  return rows[1] and { key = key, rows = rows, at = 1, id = rows[1], stamp = tonumber(rows[2]) }
end

-- Moves a head on to the next older run. Each read of an index takes twice as many as the one before.
local function advance(old, oldest)
  local rows, at = old.rows, old.at + 2
  if not rows[at] then return head(old.key, '(' .. digits[old.stamp], oldest, math.min(#rows, MOST_AHEAD)) end
  old.at, old.id, old.stamp = at, rows[at], tonumber(rows[at + 1])
  return old
end

-- A page of the workflows that have runs in the span: [next cursor, workflow -> its newest stamp].
function ops.newest_runs(filter, span, cursor)
  local found = {}
  cursor = scan.set(keys.names, cursor, function(workflow)
    local newest = 0
    for _, status in ipairs(filter.statuses or runs.STATUSES) do
      local first = head(keys.runs(status, workflow), span[1], span[2])
      newest = math.max(newest, first and first.stamp or 0)
    end
    if newest > 0 then found[workflow] = digits[newest] end
  end)
  return { cursor, found }
end

local function sources(filter, workflows)
  local indexes = {}
  if workflows then
    for _, workflow in ipairs(workflows) do
      for _, status in ipairs(filter.statuses or runs.STATUSES) do
        indexes[#indexes + 1] = keys.runs(status, workflow)
      end
    end
    return indexes
  end
  -- Each of these holds every match, so the smallest will do.
  for i, tag in ipairs(filter.tags or {}) do
    indexes[i] = keys.tag .. tag
  end
  if filter.parent then indexes[#indexes + 1] = keys.children .. filter.parent end
  local smallest, least = nil, math.huge
  for _, key in ipairs(indexes) do
    local count = call('ZCARD', key)
    if count < least then
      smallest, least = key, count
    end
  end
  return { smallest }
end

local function among(value, list)
  for _, item in ipairs(list or {}) do
    if item == value then return true end
  end
end

-- A failed run with no `failure` passes, and the client judges it by its error.
local function matches_failure(run, filter)
  local failure = runs.failure(run)
  if not failure then return true end
  return (not filter.cause_type or failure.cause_type == filter.cause_type)
    and (not filter.failed_step or failure.step == filter.failed_step)
end

local function matches(run, filter)
  for _, tag in ipairs(filter.tags or {}) do
    if not among(tag, run.tags) then return false end
  end
  return (not filter.workflow or run.workflow == filter.workflow)
    and (not filter.version or run.version == filter.version)
    and (not filter.statuses or among(runs.status(run), filter.statuses))
    and (not filter.ended_since or run.updated >= filter.ended_since)
    and (not (filter.cause_type or filter.failed_step) or matches_failure(run, filter))
    and (not filter.parent or call('ZSCORE', keys.children .. filter.parent, run.id))
end

-- Its open entries were charged for as they were read.
local function size(described)
  return #encode(described.record) + #(described.input or '') + #(described.output or '') + #(described.error or '')
end

-- Keeps `heads` sorted, with the newest last.
local function insert(heads, new_head)
  if not new_head then return end
  local at = #heads
  while at > 0 and heads[at].stamp > new_head.stamp do
    at = at - 1
  end
  table.insert(heads, at + 1, new_head)
end

-- Reads the indexes of `workflows`, or else that of a tag or the parent, until `count` runs match or the
-- allowance is spent. Returns [those runs, the stamp to go on from if the span holds more].
function ops.list_runs(filter, workflows, span, count, payloads)
  local heads = {}
  local found = {}
  local allowed = work.left
  local last = nil
  for _, key in ipairs(sources(filter, workflows)) do
    heads[#heads + 1] = head(key, span[1], span[2])
  end
  table.sort(heads, function(one, other)
    return one.stamp < other.stamp
  end)
  -- Opening the indexes is charged last, or a busy batch would open them all again for each single run.
  local opening = allowed - work.left
  work.left = allowed
  while #heads > 0 and #found < count and work.left > 0 do
    local newest = table.remove(heads)
    local run = runs.get(newest.id)
    if run and matches(run, filter) then
      local described = runs.describe(run, 5)
      if payloads then runs.add_payloads(described) end
      found[#found + 1] = described
      spend_bytes(size(described))
      work.left = work.left - 0.3
    end
    last = newest.stamp
    work.left = work.left - 0.2
    insert(heads, advance(newest, span[2]))
  end
  work.left = work.left - opening
  return { found, #heads > 0 and last and digits[last] }
end
