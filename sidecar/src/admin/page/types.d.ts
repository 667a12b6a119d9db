// The parts of the admin API's documents that the page reads. Each time is in RFC 3339.

export type Level = "good" | "warning" | "error";

/** What an element may hold. `null` and `false` are left out. */
export type Content = Node | string | null | false | Content[];

type Of<T> = T & { app: string };

export interface Status {
  ready: boolean;
  version: string;
  map: number | null;
  window_seconds: number;
  source: { kind: "http" | "gossip" | "rpc" | "file"; address: string; leader: string | null };
  gossip: { cut_off: boolean; counts: Record<"alive" | "failed", number> } | null;
  fleet: { silent_because: string | null } | null;
  node: { checks: Check[]; problems: string[] } | null;
  apps: Record<string, AppStatus>;
  proxies: { id: string; map: number | null; current: boolean; error: string | null }[];
  rollouts: Rollout[];
  rollouts_stale: boolean;
  changes: { at: string; app: string; level: "info" | "warning" | "error"; key: string | null; text: string }[];
  stale: { subject: string; cause: string; since: string }[];
  holds: Of<Hold>[];
  fallbacks: Of<{ versions: string[]; since: string }>[];
  overrides: Of<{ weights: Record<string, number>; disable: string[]; until: string; by: string; reason: string }>[];
  rejected: Of<{ key: string; cause: string }>[];
  unserved: Of<{ reason: string; cause: string }>[];
  unsupported: Of<{ needs: string; key?: string; cause?: string }>[];
  failing: Of<{ version: string; requests: number; errors: number }>[];
  rollbacks: Of<{ version: string; cause: string; since: string }>[];
  ejected: Of<{ version: string; address: string; instance: string; workers: number }>[];
  refused: { app: string | null; reason: string; requests: number; since: string }[];
  lost_proxies: { name: string; silent_seconds: number }[];
  save_failure: { cause: string; since: string } | null;
}

export interface Check {
  id: string;
  service: string | null;
  status: "passing" | "warning" | "critical";
  output: string;
}

export interface Hold {
  kind: "collapse" | "removal";
  cause: string;
  since: string;
}

export interface AppStatus {
  since: string;
  versions: Record<string, VersionStatus>;
}

export interface VersionStatus {
  up: boolean;
  disabled: boolean;
  instances: number;
  wanted: number;
  measured: number | null;
  requests: number;
  errors: number;
}

export interface Figures {
  requests: number;
  failures: number;
  latency_millis: number;
  unanswered?: number;
  client_errors?: number;
}

export type Evidence = Record<"canary" | "baseline", Figures>;

export interface Rollout {
  app: string;
  version: string;
  phase: "running" | "paused" | "promoted" | "rolled_back";
  steps: number[];
  step: number;
  events: { at: string; percent: number; cause: string; evidence: Evidence | null }[];
  uncontrolled?: boolean;
  progress?: { waiting_for: string; remaining_seconds: number | null; evidence: Evidence | null; caveat: string | null };
}

export interface AppRoutes {
  hosts: string[];
  paths: string[];
  grouping_key: string;
  fallback: string | null;
  by_fallback: string[];
  held: Hold | null;
  targeting: Record<string, string>;
  balancing: Record<string, string>;
  versions: Record<string, VersionRoutes>;
  unassigned: Instance[];
}

export interface VersionRoutes {
  groups: string[];
  match: string;
  lane: string | null;
  mirror: number;
  feature_candidate: boolean;
  min_healthy: number;
  instances: Instance[];
  excluded: Instance[];
}

export interface Instance {
  datacenter: string;
  node: string;
  id: string;
  address: string;
  port: number;
  check?: string;
  cause?: string;
  despite?: string;
}

export interface Traffic {
  now: number;
  slot_seconds: number;
  versions: Record<string, { at: number; requests: number }[]>;
  wanted: { from: number; shares: Record<string, number> }[];
}

export interface HistoryEntry {
  at: string;
  by: string;
  reason: string;
  action: string;
  changes: { key: string; old: string | null; new: string | null }[];
}

export interface Explanation {
  map: number;
  app: string | null;
  held: Hold | null;
  grouping: string | null;
  key: string;
  reason: string;
  refused: number | null;
  versions: { id: string; chance: number; instances: string[] }[];
  target: string;
  matches: { version: string; up: boolean; matched: boolean; conditions: { text: string; holds: boolean }[] }[];
  passed_over: string[];
  untrusted_for: string | null;
  untrusted_lane: boolean;
  sets_cookie: boolean;
  mirrors: Record<string, number>;
}

export interface Documents {
  status: Status;
  routes: { apps: Record<string, AppRoutes> };
  traffic: Traffic;
  history: { history: HistoryEntry[] };
  explain: Explanation;
}

export interface Trouble {
  level: Exclude<Level, "good">;
  /** The word beside the app, and at the start of the banner's line. */
  label: string;
  /** What the header says while this is the worst trouble. */
  verdict: string;
  app: string | null;
  text: Content;
}
