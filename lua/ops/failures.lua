-- Counts a workflow's failed runs by their cause. There is no index to keep up: each record is read.
local AT_ONCE = 20 -- records

local function tally(run, page)
  local failure = runs.failure(run)
  if not failure then
    local problem = runs.outcome(run) or '{}'
    page.errors[run.id] = problem
    return spend_bytes(#problem)
  end
  local key = pair(failure.cause_type, failure.step or '')
  if not page.by_key[key] then
    page.by_key[key] = { cause_type = failure.cause_type, step = failure.step, count = 0, example = run.id }
    page.groups[#page.groups + 1] = page.by_key[key]
    spend_bytes(#key + #run.id)
  end
  page.by_key[key].count = page.by_key[key].count + 1
end

-- One page of the runs created before the stamp `before`, newest first.
-- Returns [groups, run id -> error for those that have no `failure`, the stamp to go on from or false].
function ops.failures(workflow, ended_since, before)
  local page = { groups = {}, by_key = {}, errors = {} }
  local index = keys.runs('failed', workflow)
  while true do
    local newest = before and '(' .. before or '+inf'
    local ids = call('ZRANGE', index, newest, '-inf', 'BYSCORE', 'REV', 'LIMIT', '0', digits[AT_ONCE])
    for _, id in ipairs(ids) do
      local run = runs.get(id)
      if run and run.updated >= ended_since then tally(run, page) end
      work.left = work.left - 0.2
      if work.left <= 0 then return { page.groups, page.errors, digits[tonumber(call('ZSCORE', index, id))] } end
    end
    if #ids < AT_ONCE then return { page.groups, page.errors, false } end
    before = digits[tonumber(call('ZSCORE', index, ids[#ids]))]
  end
end
