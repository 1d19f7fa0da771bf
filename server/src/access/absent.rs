//! Commands of Redis 8.8 that this server lacks. Files that were written for Redis name them in ACL rules
//! and in `rename-command`, where they are accepted and have no effect.

const ABSENT: &str = "\
    arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen armget \
    armset arnext arop arring arscan arseek arset cluster|syncslots hotkeys hotkeys|get \
    hotkeys|help hotkeys|reset hotkeys|start hotkeys|stop module module|help module|list \
    module|load module|loadex module|unload pfdebug pfselftest \
    trimslots vadd vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange vrem \
    vsetattr vsim xidmprecord";

/// `name` is in full and in lower case.
pub fn is_absent(name: &[u8]) -> bool {
    ABSENT.split(' ').any(|absent| absent.as_bytes() == name)
}
