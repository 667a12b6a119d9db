//! Headless Chromium, driven through WebDriver.

use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use xtask::programs::Program;

use crate::ports::Ports;
use crate::{Client, Process, Request, World, process, wait_for};

pub struct Browser {
    address: SocketAddr,
    session: String,
    _driver: Process,
    _ports: Ports,
}

impl Browser {
    pub fn open(world: &World, url: &str) -> Self {
        // The driver listens only on localhost, so no address of the world's will do.
        let ports = Ports::claim_ipv6();
        let address = ports.next();
        let mut command = process::command(Program::Chromedriver.path().unwrap());
        command.arg(format!("--port={}", address.port()));
        let mut driver = Process::spawn(world, "chromedriver", &mut command);
        driver.wait_for("listen", || Ok(TcpStream::connect(address)?));

        let profile = format!("--user-data-dir={}", world.dir("chromium").display());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--no-first-run",
            "--window-size=1360,1080",
            &profile,
        ];
        args.extend([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ]);
        // Chromium will not start as root otherwise.
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wishes =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let answer =
            call(address, "POST", "/session", &json!({"capabilities": {"alwaysMatch": wishes}}))
                .unwrap();
        let session = format!("/session/{}", answer["sessionId"].as_str().unwrap());
        let browser = Self { address, session, _driver: driver, _ports: ports };
        browser.visit(url);
        browser
    }

    /// Returns once the page and its assets have loaded.
    pub fn visit(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    pub fn forget_cookies(&self) {
        self.post("/goog/cdp/execute", json!({"cmd": "Network.clearBrowserCookies", "params": {}}));
    }

    /// Returns the value of an expression in the page.
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until an element's text has all the parts.
    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, parts: &[&str]) {
        wait_for(&format!("{selector} to show {parts:?}"), || {
            let text =
                self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector)));
            ensure!(
                text.as_str().is_some_and(|text| parts.iter().all(|part| text.contains(part))),
                "{text}"
            );
            Ok(())
        });
    }

    /// Waits until an expression in the page has this value.
    #[track_caller]
    pub fn wait_for_value(&self, expression: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        wait_for(&format!("{expression} to be {expected}"), || {
            let value = self.evaluate(expression);
            ensure!(value == expected, "{value}");
            Ok(())
        });
    }

    /// Presses the mouse's button on an element, and releases it after `meanwhile`.
    pub fn click_slowly(&self, selector: &str, meanwhile: impl FnOnce()) {
        let origin = self.post("/element", json!({"using": "css selector", "value": selector}));
        let act = |actions: Value| {
            self.post(
                "/actions",
                json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}),
            );
        };
        act(
            json!([{"type": "pointerMove", "origin": origin, "x": 0, "y": 0}, {"type": "pointerDown", "button": 0}]),
        );
        meanwhile();
        act(json!([{"type": "pointerUp", "button": 0}]));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let params =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}),
        );
    }

    pub fn type_into(&self, selector: &str, text: &str) {
        self.post(&format!("{}/value", self.element(selector)), json!({"text": text}));
    }

    pub fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.element(selector)), json!({}));
    }

    /// Sets the colour scheme to `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setEmulatedMedia", "params": features}),
        );
    }

    /// Returns what the page has logged since the last call, such as errors and refused loads.
    pub fn complaints(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"}))
    }

    /// Writes `target/screenshots/NAME.png`, for people to look at.
    pub fn screenshot(&self, name: &str) {
        let image =
            call(self.address, "GET", &format!("{}/screenshot", self.session), &Value::Null)
                .unwrap();
        let folder = xtask::root().join("target/screenshots");
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(
            folder.join(format!("{name}.png")),
            BASE64_STANDARD.decode(image.as_str().unwrap()).unwrap(),
        )
        .unwrap();
    }

    fn element(&self, selector: &str) -> String {
        let found = self.post("/element", json!({"using": "css selector", "value": selector}));
        format!(
            "/element/{}",
            found.as_object().unwrap().values().next().unwrap().as_str().unwrap()
        )
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        call(self.address, "POST", &format!("{}{path}", self.session), &body).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = call(self.address, "DELETE", &self.session, &Value::Null);
    }
}

fn call(address: SocketAddr, method: &str, path: &str, body: &Value) -> Result<Value> {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let reply =
        Client::new(address).try_send(Request::to("localhost").path(path).body(method, body))?;
    Ok(reply.json()?["value"].take())
}
