description: Agents crowd three servers, and bring more than their prompt caches hold, while people chat.
length: 3m
provider: {replica: true, cache_per_slot: 20000, reads_per_slot: 500}
traffic:
  - {name: chat, class: interactive, load: 0.15, input_tokens: 200}
  - {name: agents, class: agents, load: 3, agents: {turns: 4, pause: 1s}, from: 5s, until: 2m50s}
expect:
  protected: chat
