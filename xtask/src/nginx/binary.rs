//! What an nginx binary demands of a module.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::find;

/// These flags suit any nginx with `--with-compat`, whose structures do not depend on its modules.
pub(super) const COMPAT: [&str; 3] = ["--with-compat", "--with-http_ssl_module", "--with-debug"];

pub(super) struct Binary {
    path: PathBuf,
    pub(super) version: String,
    arguments: Vec<String>,
    /// A wrapper script has no signature.
    signature: Option<String>,
}

impl Binary {
    pub(super) fn inspect(path: &Path) -> Result<Self> {
        let on_path = || path.to_str().and_then(find).filter(|_| !path.is_file());
        let path = std::path::absolute(on_path().as_deref().unwrap_or(path))?;
        let cannot = |verb| format!("cannot {verb} {}", path.display());
        let report = Command::new(&path).arg("-V").output().with_context(|| cannot("run"))?;
        let bytes = fs::read(&path).with_context(|| cannot("read"))?;
        Self::parse(path, &String::from_utf8_lossy(&report.stderr), &bytes)
    }

    fn parse(path: PathBuf, report: &str, bytes: &[u8]) -> Result<Self> {
        let field = |name| report.lines().find_map(|line| line.strip_prefix(name));
        let version = field("nginx version: ")
            .and_then(|text| text.split_once('/')?.1.split_whitespace().next())
            .with_context(|| format!("`{} -V` names no nginx version", path.display()))?;
        let arguments = field("configure arguments:").unwrap_or_default().split_whitespace();
        Ok(Self {
            version: version.to_owned(),
            arguments: arguments.map(str::to_owned).collect(),
            signature: bytes.split(|&byte| byte == 0).find_map(signature),
            path,
        })
    }

    fn has(&self, argument: &str) -> bool {
        self.arguments.iter().any(|own| own == argument)
    }

    /// Whether it is laid out as Debian's and Ubuntu's are, unlike nginx.org's packages.
    pub(super) fn is_debians(&self) -> bool {
        self.has("--prefix=/usr/share/nginx") && self.has("--modules-path=/usr/lib/nginx/modules")
    }

    /// Returns the arguments of `configure` that give a module this nginx's structures.
    pub(super) fn flags(&self) -> Vec<&str> {
        // A flag with a value names a dynamic module, or a path on the machine that built nginx.
        let flags = self.arguments.iter().map(String::as_str).filter(|flag| !flag.contains('='));
        if self.has("--with-compat") {
            let removed = flags.filter(|flag| flag.starts_with("--without-"));
            COMPAT.into_iter().chain(removed).collect()
        } else {
            flags.filter(|flag| flag.starts_with("--with")).collect()
        }
    }

    pub(super) fn check_version(&self, headers: &str) -> Result<()> {
        let Self { path, version, .. } = self;
        ensure!(
            headers == version,
            "{} is nginx {version}, but the headers are those of {headers}. nginx loads only a \
             module built for its exact version, even with --with-compat: give --source the \
             source of nginx {version}, or --nginx an nginx {headers}",
            path.display()
        );
        Ok(())
    }

    pub(super) fn check_signature(&self, headers: &str) -> Result<()> {
        let Some(own) = &self.signature else {
            eprintln!("warning: {} holds no module signature to check", self.path.display());
            return Ok(());
        };
        let marks: String =
            own.chars().zip(headers.chars()).map(|(a, b)| if a == b { ' ' } else { '^' }).collect();
        ensure!(
            own == headers,
            "{} would refuse the module as \"not binary compatible\", since the signatures differ:\n\
             \x20 nginx   {own}\n  headers {headers}\n          {}\n\
             Each digit is a build option; src/core/ngx_module.h names them. The headers were \
             configured with `{}`. Build on the system and from the source that nginx was built \
             from, or use an nginx built with --with-compat",
            self.path.display(),
            marks.trim_end(),
            self.flags().join(" ")
        );
        Ok(())
    }
}

/// A signature is three sizes and then a digit for each option: `8,4,8,0011…`.
fn signature(string: &[u8]) -> Option<String> {
    const MIN_OPTIONS: usize = 30;
    let options = string.iter().rev().take_while(|byte| matches!(byte, b'0' | b'1')).count();
    let found = &string[string.len().checked_sub(options + "8,4,8,".len())?..];
    let is_signature = options >= MIN_OPTIONS && matches!(found, [_, b',', _, b',', _, b',', ..]);
    is_signature.then(|| String::from_utf8_lossy(found).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIGNATURE: &str = "8,4,8,0011111111010111001111111111111111";

    fn nginx(arguments: &str) -> Result<Binary> {
        let report =
            format!("nginx version: nginx/1.24.0 (Ubuntu)\nconfigure arguments: {arguments}\n");
        let bytes = format!("\x7fELF\0{}\x008,4,8,01\0{SIGNATURE}\0", "01".repeat(20));
        Binary::parse("/opt/nginx".into(), &report, bytes.as_bytes())
    }

    fn message(result: Result<()>) -> String {
        result.err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn flags_are_copied_only_without_compat() -> Result<()> {
        let flags = "--prefix=/x --with-cc-opt='-g -O2' --with-threads --with-mail=dynamic";
        assert_eq!(nginx(&format!("{flags} --with-compat"))?.flags(), COMPAT);
        assert_eq!(
            nginx(&format!("{flags} --without-pcre"))?.flags(),
            ["--with-threads", "--without-pcre"]
        );
        assert_eq!(nginx("--with-compat --without-pcre")?.flags().last(), Some(&"--without-pcre"));
        Ok(())
    }

    #[test]
    fn another_version_is_explained() -> Result<()> {
        nginx("")?.check_version("1.24.0")?;
        let message = message(nginx("")?.check_version("1.22.1"));
        assert!(message.contains("is nginx 1.24.0, but the headers are those of 1.22.1"));
        Ok(())
    }

    #[test]
    fn another_signature_is_explained() -> Result<()> {
        nginx("")?.check_signature(SIGNATURE)?;
        let other = SIGNATURE.replace(",00", ",01");
        let message = message(nginx("")?.check_signature(&other));
        let table = format!("\n  nginx   {SIGNATURE}\n  headers {other}\n{:>18}\n", '^');
        assert!(message.contains(&table), "{message}");
        Ok(())
    }

    #[test]
    fn another_program_is_refused() {
        assert!(Binary::parse("/bin/ls".into(), "ls: invalid option", b"").is_err());
    }
}
