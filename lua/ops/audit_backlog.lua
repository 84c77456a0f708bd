-- The audit's rules for the backlog's indexes and for fairness. A script of format 1 keeps neither, so they
-- cover only the runs that this one queued.
local SAMPLE = 20

local function queued_here(id)
  local run = runs.get(id)
  work.left = work.left - 0.5
  return run and run.queued_at == run.updated and run
end

function audit.backlog_rules(whole, _, tools)
  local need = tools.need

  local function check_rounds(first)
    local taken = {}
    for i = 1, #first, 2 do
      local run = queued_here(first[i])
      if run then
        local place = first[i + 1] .. '|' .. (run.fair_key or '')
        need(not taken[place], 'runs', 'a fair key has two turns in one round')
        taken[place] = true
      end
    end
  end

  local function check_listed(queue)
    local version = ready.takers(queue).version
    for _, member in ipairs(call('ZRANGE', keys.pools .. queue:match('^.|%d+|(.*)$'), version, version, 'BYSCORE')) do
      local heads = keys.heads .. queue:sub(1, 2) .. member:match('|(.*)$')
      need(tools.score(heads, queue), 'runs', 'a queue is hidden from workers that could take its runs')
    end
  end

  local check_queue = whole['ready:']
  whole['ready:'] = function(queue)
    check_queue(queue)
    local first = call('ZRANGE', keys.ready .. queue, 0, SAMPLE - 1, 'WITHSCORES')
    check_rounds(first)
    if queued_here(first[1]) then check_listed(queue) end
  end

  local check_worker = whole['worker:']
  whole['worker:'] = function(id)
    check_worker(id)
    local worker = workers.get(id)
    if not worker.pool then return end
    need(tools.in_set(keys.pool .. worker.pool, id), 'runs', 'a worker is missing from its pool')
    for letter in worker.vacant:gmatch('.') do
      local index = letter .. '|' .. worker.pool
      need(tools.in_set(keys.vacant .. index, id), 'runs', 'a vacant worker would not be offered the next run that queues')
      need(
        not tools.exists(keys.heads .. index) or tools.score(keys.timers, TIMER.tidy .. 'vacant:' .. index),
        'runs',
        'a worker passes for vacant while runs wait for it'
      )
    end
  end
end
