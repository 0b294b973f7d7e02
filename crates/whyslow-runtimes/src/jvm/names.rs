//! Names as Java programmers write them.

/// How the names start of what is not the user's: the JDK, other languages' libraries, and common dependencies.
pub const LIBRARY: &[&str] = &[
    "[",
    "java.",
    "javax.",
    "jdk.",
    "sun.",
    "com.sun.management.",
    "com.sun.crypto.",
    "com.sun.org.",
    "com.sun.net.",
    "jakarta.",
    "kotlin.",
    "kotlinx.",
    "scala.",
    "clojure.",
    "groovy.",
    "org.codehaus.groovy.",
    "org.springframework.",
    "org.hibernate.",
    "org.apache.commons.",
    "org.apache.logging.",
    "org.apache.catalina.",
    "org.apache.tomcat.",
    "org.eclipse.jetty.",
    "org.slf4j.",
    "org.junit.",
    "ch.qos.logback.",
    "com.google.common.",
    "com.google.gson.",
    "com.google.protobuf.",
    "com.fasterxml.",
    "io.netty.",
    "reactor.",
    "akka.",
];

/// Whether a class, in either spelling, is the JDK's.
pub(super) fn is_standard(class: &str) -> bool {
    class.split(['/', '.']).next().is_some_and(|top| ["java", "javax", "jdk", "sun"].contains(&top))
}

/// A class, without the numbers that make a generated one's name differ from run to run.
pub(super) fn class(internal: &str) -> String {
    let end = match internal.find("$$Lambda") {
        Some(at) => at + "$$Lambda".len(),
        None => ["+0x", "/0x", ".0x"].iter().find_map(|mark| internal.find(mark)).unwrap_or(internal.len()),
    };
    internal[..end].replace('/', ".")
}

/// A type, from its descriptor.
pub(super) fn of_type(descriptor: &str) -> String {
    let element = descriptor.trim_start_matches('[');
    let name = match element {
        "B" => "byte",
        "C" => "char",
        "D" => "double",
        "F" => "float",
        "I" => "int",
        "J" => "long",
        "S" => "short",
        "Z" => "boolean",
        _ => &class(element.strip_prefix('L').unwrap_or(element).trim_end_matches(';')),
    };
    name.to_owned() + &"[]".repeat(descriptor.len() - element.len())
}

/// An object's class, which may be an array's.
pub fn of_class(internal: &str) -> String {
    if internal.starts_with('[') { of_type(internal) } else { class(internal) }
}

/// A method. Constructors go by their class's name, since angle brackets would read as generic arguments.
pub fn method(internal: &str, method: &str) -> String {
    let class = class(internal);
    match method {
        "<init>" => {
            format!("{class}.{}", class.rsplit(['.', '$']).find(|part| part.parse::<u32>().is_err()).unwrap_or("new"))
        }
        "<clinit>" => format!("{class}.static"),
        _ => format!("{class}.{method}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_source() {
        assert_eq!([of_type("[[I"), of_type("[Lapp/Shot$Part;")], ["int[][]", "app.Shot$Part[]"]);
        assert_eq!(method("app/Main$$Lambda$14+0x0000000800c01000", "run"), "app.Main$$Lambda.run");
        assert_eq!(method("java/lang/invoke/LambdaForm$MH+0x7f", "invoke"), "java.lang.invoke.LambdaForm$MH.invoke");
        assert_eq!(method("app/Shot$Part", "<init>"), "app.Shot$Part.Part");
    }
}
