# These entries describe buildpacks, build tools and JDK base images. The first that matches a container wins.
jvms:
  - name: paketo-java
    product: Paketo
    markers: [BPL_JVM_THREAD_COUNT, BPL_JVM_HEAD_ROOM, BPL_JVM_HEADROOM, BPL_JVM_LOADED_CLASS_COUNT, BPL_JVM_CLASS_ADJUSTMENT,
      BPL_JAVA_NMT_ENABLED, BPL_JAVA_NMT_LEVEL, BPL_JMX_ENABLED, BPL_JFR_ENABLED, BPL_HEAP_DUMP_PATH, BPL_JVM_CDS_ENABLED,
      BPL_JVM_AOTCACHE_ENABLED]
    flagVariables: [JAVA_TOOL_OPTIONS, JAVA_OPTS]
    ownHeap: true
    calculator: paketo
    # The calculator keeps an -Xmx from these two variables and otherwise adds its own.
    sources: ['paketo-buildpacks/libjvm:helper/memory_calculator.go', 'paketo-buildpacks/libjvm:helper/java_opts.go']
  - name: paketo-launcher
    product: Paketo
    markers: [JAVA_TOOL_OPTIONS, JAVA_OPTS]
    role: {words: [/cnb/*]}
    flagVariables: [JAVA_TOOL_OPTIONS, JAVA_OPTS]
    ownHeap: true
    calculator: paketo
    # The launcher is that of any buildpack, so a Java variable must be there too.
    sources: ['paketo-buildpacks/libjvm:helper/memory_calculator.go', 'paketo-buildpacks/libjvm:helper/java_opts.go']
  - name: ubi-openjdk
    product: Red Hat UBI OpenJDK
    images: [ubi*/openjdk-*]
    starts: [run-java.sh, run]
    flagVariables: [JAVA_OPTS_APPEND, JAVA_OPTS]
    percentVariables: [JAVA_MAX_MEM_RATIO]
    ignoredWith: {JAVA_OPTS_APPEND: JAVA_OPTS, JAVA_MAX_MEM_RATIO: JAVA_OPTS}
    defaultHeap: 80%
    defaultUnless: [JAVA_OPTS]
    # JAVA_OPTS, even if empty, discards JAVA_OPTS_APPEND and the ratio; the default was 50% until mid-2023.
    sources:
      - rh-openjdk/redhat-openjdk-containers:modules/jvm/artifacts/opt/jboss/container/java/jvm/java-default-options
      - rh-openjdk/redhat-openjdk-containers:modules/run/artifacts/opt/jboss/container/java/run/run-java.sh
  - name: fabric8-run-java
    product: fabric8 run-java.sh
    images: [fabric8/java-*]
    starts: [run-java.sh]
    flagVariables: [JAVA_OPTIONS]
    percentVariables: [JAVA_MAX_MEM_RATIO]
    # The ratio becomes an -Xmx; without it, Java before 10 gets 50% (25% up to 300 MiB), and later ones nothing.
    sources: ['fabric8io-images/run-java-sh:fish-pepper/run-java-sh/fp-files/run-java.sh']
  - name: run-java
    product: run-java.sh (Quarkus JVM images and others)
    markers: [JAVA_MAX_MEM_RATIO, JAVA_APP_JAR]
    programs: [run-java.sh]
    flagVariables: [JAVA_OPTIONS, JAVA_OPTS_APPEND, JAVA_OPTS]
    percentVariables: [JAVA_MAX_MEM_RATIO]
    # Red Hat's and fabric8's scripts share this name and the ratio, but not their defaults or flag variables.
    sources:
      - rh-openjdk/redhat-openjdk-containers:modules/run/artifacts/opt/jboss/container/java/run/run-java.sh
      - fabric8io-images/run-java-sh:fish-pepper/run-java-sh/fp-files/run-java.sh
      - quarkusio/quarkus-super-heroes:rest-heroes/src/main/docker/Dockerfile.jvm
  - name: maven
    product: Maven
    images: [maven]
    programs: [mvn]
    starts: [mvn-entrypoint.sh]
    flagVariables: [MAVEN_OPTS]
    otherProcesses: true
    sources: ['carlossg/docker-maven:Dockerfile-template', 'apache/maven:apache-maven/src/bin/mvn']
  - name: gradle
    product: Gradle
    images: [gradle]
    programs: [gradle]
    otherProcesses: true
    sources: ['docker-library/docs:gradle/content.md']
  - name: ibm-semeru
    product: IBM Semeru (OpenJ9)
    images: [ibm-semeru-runtimes, ibmjava]
    # OpenJ9's default heap is 50% of a limit under 1 GiB, the limit less 512 MiB up to 2 GiB, then 75% (to 25 GiB).
    sources: ['docker-library/docs:ibm-semeru-runtimes/content.md', 'eclipse-openj9/openj9-docs:docs/xxusecontainersupport.md']
  - name: distroless-java
    product: Distroless Java
    images: [distroless/java, distroless/java-debian*, distroless/java1*, distroless/java2*]
    defaultHeap: 25%
    # The entry point is java -jar, so the first argument is a jar and JAVA_OPTS is ignored.
    sources: ['GoogleContainerTools/distroless:java/README.md']
  - name: eclipse-temurin
    product: Eclipse Temurin
    images: [eclipse-temurin]
    sources: ['docker-library/docs:eclipse-temurin/content.md']
  - name: openjdk
    product: OpenJDK
    images: [openjdk]
    sources: ['docker-library/docs:openjdk/content.md']
  - name: amazon-corretto
    product: Amazon Corretto
    images: [amazoncorretto]
    sources: ['docker-library/docs:amazoncorretto/content.md']
  - name: azul-zulu
    product: Azul Zulu
    images: [azul-zulu, azul/zulu-openjdk, azul/zulu-openjdk-*]
    sources: ['zulu-openjdk/zulu-openjdk:README.md', 'docker-library/docs:azul-zulu/content.md']
  - name: liberica
    product: BellSoft Liberica
    images: [liberica-openjdk-*, liberica-openjre-*, liberica-runtime-container]
    sources: ['bell-sw/Liberica:docker/repos/liberica-openjdk-alpine/README.md']
  - name: sapmachine
    product: SapMachine
    images: [sapmachine]
    sources: ['docker-library/docs:sapmachine/content.md']
  - name: microsoft-openjdk
    product: Microsoft Build of OpenJDK
    images: [openjdk/jdk]
    sources: ['microsoft/openjdk-docker:docker/distroless/Dockerfile.msopenjdk-17-jdk']
  - name: chainguard-java
    product: Chainguard JRE and JDK
    images: [chainguard/jre, chainguard/jdk]
    sources: ['chainguard-images/images:images/jdk/README.md']
  - name: bitnami-java
    product: Bitnami Java
    images: [bitnami*/java]
    sources: ['bitnami/containers:bitnami/java/21/debian-12/Dockerfile']
  - name: spring-boot
    product: Spring Boot
    markers: [SPRING_PROFILES_ACTIVE, SPRING_DATASOURCE_URL, SPRING_APPLICATION_JSON, SPRING_APPLICATION_NAME,
      SPRING_CONFIG_LOCATION, SPRING_CONFIG_IMPORT, SPRING_CONFIG_ADDITIONAL_LOCATION]
    # These variables show a JVM, but nothing of how it is started.
    sources: ['https://docs.spring.io/spring-boot/reference/features/external-config.html']
