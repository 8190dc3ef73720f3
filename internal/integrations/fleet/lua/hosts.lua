-- Returns the time, then each host's ID, when it was last heard, and its report.

local heard, reports = KEYS[1], KEYS[2]
local forget_ms = ARGV[1]

local answer = { whole(now_us) }
local hosts = call('ZRANGEBYSCORE', heard, now - forget_ms, now, 'WITHSCORES')
for i = 1, #hosts, 2 do
  answer[#answer + 1] = hosts[i]
  answer[#answer + 1] = whole(hosts[i + 1] * 1e3)
  answer[#answer + 1] = call('HGET', reports, hosts[i]) or ''
end
return answer
