use super::*;

/// A compiler with a hold timeout of ten minutes, and its latest routes.
pub(super) struct Run {
    pub(super) compiler: Compiler,
    pub(super) routes: Routes,
}

impl Run {
    pub(super) fn new(pairs: &[(&str, &str)]) -> Self {
        let mut run = Self::with(Options::default());
        run.step(keys(pairs));
        for service in Vec::from_iter(run.compiler.services().map(|(name, _)| name.to_owned())) {
            run.set(&service, &[("a", "v1", Health::Passing), ("b", "v1", Health::Passing)]);
        }
        run
    }

    pub(super) fn with(options: Options) -> Self {
        let options = Options { hold_timeout: Duration::from_secs(600), ..options };
        Self { compiler: Compiler::new(options), routes: Routes::default() }
    }

    pub(super) fn step(&mut self, input: Input) {
        self.compiler.handle(input);
        self.compile();
    }

    pub(super) fn compile(&mut self) {
        self.routes = self.compiler.compile().unwrap_or(self.routes.clone());
    }

    pub(super) fn set(&mut self, app: &str, instances: &[(&str, &str, Health)]) {
        let each = |&(node, id, health)| Instance {
            health,
            tags: vec!["edge".into()],
            ..instance(node, id, "127.0.0.1")
        };
        self.step(Input::Instances(app.into(), instances.iter().map(each).collect()));
    }

    pub(super) fn set_v1(&mut self, a: Health, b: Health) {
        self.set("web", &[("a", "v1", a), ("b", "v1", b)]);
    }

    pub(super) fn pass(&mut self, seconds: u64) {
        self.compiler.set_time(self.compiler.now + Duration::from_secs(seconds));
        self.compile();
    }

    /// Returns the nodes that serve `web`, and whether the app is held.
    pub(super) fn web(&self) -> (String, bool) {
        let web = &self.routes.apps["web"];
        let up = web.versions().filter(|version| version.share.up);
        let backends = up.flat_map(|version| &version.backends.serving);
        (backends.map(|backend| &*backend.instance.node).collect(), web.hold.is_some())
    }

    pub(super) fn apps(&self) -> Vec<&str> {
        self.routes.apps.keys().map(|name| &**name).collect()
    }
}
