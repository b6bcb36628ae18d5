use super::*;

fn path_of(cache: &ArtifactCache, key: &[u8]) -> PathBuf {
    cache.0.as_ref().unwrap().path_of(digest(&[key]))
}

fn set_age(path: &Path, seconds: u64) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(seconds)).unwrap();
}

#[test]
fn it_gives_back_only_a_whole_entry_under_its_own_key() {
    let folder = tempfile::tempdir().unwrap();
    let cache = ArtifactCache::at(folder.path().join("new"));
    cache.put(&[b"ab", b"c"], b"value");
    assert_eq!(cache.get(&[b"ab", b"c"]).unwrap(), b"value");
    assert_eq!(cache.get(&[b"a", b"bc"]), None);

    cache.put(&[b"key"], b"value");
    let (path, whole) = (path_of(&cache, b"key"), fs::read(path_of(&cache, b"key")).unwrap());
    for position in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[position] ^= 1;
        for damaged in [&flipped, &whole[..position]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(cache.get(&[b"key"]), None);
        }
    }
    cache.put(&[b"key"], b"value");
    assert_eq!(cache.get(&[b"key"]).unwrap(), b"value");
    fs::rename(&path, path_of(&cache, b"other")).unwrap();
    assert_eq!(cache.get(&[b"other"]), None);
}

#[test]
fn it_stays_within_its_limit_and_keeps_what_is_in_use() {
    let folder = tempfile::tempdir().unwrap();
    let (cache, value) = (ArtifactCache::with_limit(folder.path().into(), 64 * BLOCK_BYTES), [7; 5000]);
    let [notes, abandoned] = ["notes.artifact", ".a.artifact-draft"].map(|name| folder.path().join(name));
    for path in [&notes, &abandoned] {
        fs::write(path, "text").unwrap();
        set_age(path, 10_000);
    }
    for number in 0..200u8 {
        cache.put(&[&[number]], &value);
        set_age(&path_of(&cache, &[number]), 1000 - u64::from(number));
        assert!(cache.get(&[&[0]]).is_some() && cache.usage().unwrap().bytes <= 64 * BLOCK_BYTES);
    }
    assert!(cache.get(&[&[1]]).is_none() && cache.get(&[&[180]]).is_some() && !abandoned.exists());

    cache.clear().unwrap();
    assert!(cache.usage().unwrap() == CacheUsage::default() && notes.exists());
}

#[test]
fn writers_and_cleaners_share_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (cache, mut random) =
                (ArtifactCache::with_limit(folder.path().into(), 1 << 18), fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for key in (0..500).map(|_| random.u8(..16)) {
                    assert!(cache.get(&[&[key]]).is_none_or(|value| value == [key; 20_000]));
                    if key == 0 { cache.clear().unwrap() } else { cache.put(&[&[key]], &[key; 20_000]) }
                }
            });
        }
    });
}

#[test]
fn a_folder_that_cannot_be_written_only_misses() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let cache = ArtifactCache::at(file.path().join("cache"));
    cache.put(&[b"key"], b"value");
    assert_eq!(cache.get(&[b"key"]), None);
}

#[cfg(unix)]
#[test]
fn an_entry_that_others_can_write_is_ignored() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let cache = ArtifactCache::at(folder.path().join("new"));
    cache.put(&[b"key"], b"value");
    let path = path_of(&cache, b"key");
    for private in [&path, &folder.path().join("new")] {
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    fs::set_permissions(&path, PermissionsExt::from_mode(0o666)).unwrap();
    assert_eq!(cache.get(&[b"key"]), None);
}
